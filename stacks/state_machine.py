"""The flow's state machine, from the same ASL file that local mode loads."""

from aws_cdk import ArnFormat, Aws, Stack
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_stepfunctions as sfn

from overnight.topology import STATE_MACHINE_FILE


def state_machine_arn(stack: Stack) -> str:
    """Spelled out, since a reference would be a cycle: the machine names the flow function, which names it back."""
    return stack.format_arn(
        service="states", resource="stateMachine", resource_name=_name(stack), arn_format=ArnFormat.COLON_RESOURCE_NAME
    )


def create_state_machine(stack: Stack, flow: lambda_.Function) -> sfn.StateMachine:
    machine = sfn.StateMachine(
        stack,
        "StateMachine",
        state_machine_name=_name(stack),
        definition_body=sfn.DefinitionBody.from_string(STATE_MACHINE_FILE.read_text(encoding="utf-8")),
        definition_substitutions={"Partition": Aws.PARTITION, "FlowFunctionArn": flow.function_arn},
    )
    flow.grant_invoke(machine)
    return machine


def _name(stack: Stack) -> str:
    return f"{stack.stack_name}-flow"
