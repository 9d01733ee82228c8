"""The functions and all that calls them. Nothing here holds data that Postgres cannot rebuild."""

from aws_cdk import CfnOutput, Duration, Stack, triggers
from aws_cdk import aws_events as events
from aws_cdk import aws_events_targets as targets
from aws_cdk import aws_lambda_event_sources as sources
from constructs import Construct

from overnight.topology import FUNCTIONS, Function
from stacks.access import access_grants, database_grant
from stacks.bundling import Bundles
from stacks.data import DataStack
from stacks.function import create_function
from stacks.layers import shared_layers
from stacks.network import NetworkStack
from stacks.queues import Queues
from stacks.rest_api import create_rest_api
from stacks.state_machine import create_state_machine, state_machine_arn


class ControlPlaneStack(Stack):
    def __init__(
        self, scope: Construct, name: str, *, network: NetworkStack, data: DataStack, bundles: Bundles
    ) -> None:
        super().__init__(scope, name, description="Overnight: the functions, queues, state machine and API")
        self.queues = Queues(self, "Queues")
        layers = shared_layers(self, bundles)
        database = database_grant(data)
        granted = access_grants(data, self.queues, state_machine_arn(self))
        self.functions = {
            spec.name: create_function(
                self,
                spec,
                network=network,
                layers=layers,
                # Sorted, because a set's order would change the template from one synth to the next.
                grants=[database, *(granted[access] for access in sorted(spec.access))],
            )
            for spec in FUNCTIONS
        }
        for spec in FUNCTIONS:
            self._add_event_sources(spec)
        self._migrate_first(bundles)
        self.state_machine = create_state_machine(self, self.functions["flow"])
        self.api = create_rest_api(self, self.functions)
        CfnOutput(self, "Url", value=self.api.url)

    def _add_event_sources(self, spec: Function) -> None:
        function = self.functions[spec.name]
        if spec.queue:
            # A new account may run only ten functions at once: leave most of them to the API and the gateway.
            queue = self.queues.consumed[spec.queue]
            function.add_event_source(sources.SqsEventSource(queue, report_batch_item_failures=True, max_concurrency=2))
        if spec.schedule_s:
            events.Rule(
                self,
                f"{spec.name}-schedule",
                schedule=events.Schedule.rate(Duration.seconds(spec.schedule_s)),
                targets=[targets.LambdaFunction(function)],
            )

    def _migrate_first(self, bundles: Bundles) -> None:
        migrate = self.functions["migrate"]
        # The trigger fires on each new version of the function, and the migrations are in the layer.
        migrate.invalidate_version_based_on(bundles.code.fingerprint + bundles.dependencies.fingerprint)
        triggers.Trigger(
            self,
            "Migration",
            handler=migrate,
            timeout=migrate.timeout,
            execute_before=[function for function in self.functions.values() if function is not migrate],
        )
