"""shieldc installs beside an old torch, so a feature that needs a later package says so itself."""

from packaging.version import Version

from ...runtime.errors import ShieldError


def require_version(package: str, found: str, least: str, feature: str, otherwise: str = "") -> None:
    if Version(Version(found).base_version) < Version(least):
        advice = f"; {otherwise}" if otherwise else ""
        raise ShieldError(f"{feature} needs {package} {least} or later, and this is {found}{advice}")
