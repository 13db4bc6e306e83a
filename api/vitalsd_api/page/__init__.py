"""The page at `/`: rendered here from the node's state, and kept fresh by a small script."""

from vitalsd_api.page.routes import router

__all__ = ["router"]
