"""`vitalsd serve`."""

import logging

from vitalsd.cli.options import with_settings
from vitalsd.node.settings import Settings, check_variables


@with_settings(*(name for name in Settings.model_fields if name not in ("url", "tls_ca")))
def serve(settings: Settings) -> None:
    """Run the daemon."""
    check_variables()
    from vitalsd_api.server import run

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    run(settings)
