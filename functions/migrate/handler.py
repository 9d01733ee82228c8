from overnight.core.migrations import migrate
from overnight.kit.lambdas import Handler, on_lambda
from overnight.kit.services import Services


def build(services: Services) -> Handler:
    return lambda event, context: {"applied": migrate(services)}


handler = on_lambda(build)
