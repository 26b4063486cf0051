"""``opebench list``"""

from opebench.cli import options


def list_(plugin: options.Plugins = None, format: options.Format = None) -> None:
    """Show the methods, the scenarios and their settings."""
    from opebench.core.plugins import load_plugins
    from opebench.report.catalogue import catalogue
    from opebench.report.formats import show

    load_plugins(plugin or [])
    show(catalogue(), format or "table")
