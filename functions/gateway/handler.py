from starlette.types import ASGIApp

from overnight.core.plane import ControlPlane
from overnight.gateway.app import create_app
from overnight.kit.aws import services_from_environment
from overnight.kit.services import Services


def build(services: Services) -> ASGIApp:
    return create_app(ControlPlane(services))


def app() -> ASGIApp:
    """The factory that run.sh gives to uvicorn, behind Lambda Web Adapter."""
    return build(services_from_environment())
