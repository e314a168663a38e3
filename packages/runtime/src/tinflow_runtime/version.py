"""The version that all tinflow packages share."""

__version__ = "0.1.0"


def warn_if_nightly() -> None:
    """Logs that this is a nightly build, if it is one."""
    if ".dev" in __version__:
        import logging

        logging.getLogger("tinflow").warning(
            "tinflow %s is a nightly build. To get the stable release: pip install --force-reinstall tinflow",
            __version__,
        )
