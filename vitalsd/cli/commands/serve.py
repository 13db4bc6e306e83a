"""`vitalsd serve`."""

import logging

from vitalsd.cli.options import with_settings
from vitalsd.node.settings import Settings


@with_settings(*(name for name in Settings.model_fields if name != "url"))
def serve(settings: Settings) -> None:
    """Run the daemon."""
    from vitalsd_api.server import run

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    run(settings)
