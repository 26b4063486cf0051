"""``opebench list``"""

from opebench.cli import options
lazy from opebench.core.plugins import load_plugins
lazy from opebench.report.catalogue import catalogue
lazy from opebench.report.formats import show


def list_(plugin: options.Plugins = None, format: options.Format = None) -> None:
    """Show the methods, the scenarios and their settings."""
    load_plugins(plugin or [])
    show(catalogue(), format or "table")
