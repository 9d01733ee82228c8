from typing import Any

from aws_lambda_powertools.utilities.batch import BatchProcessor, EventType, process_partial_response
from aws_lambda_powertools.utilities.data_classes import SQSRecord
from aws_lambda_powertools.utilities.typing import LambdaContext

from overnight.core.plane import ControlPlane, SchedulingPass
from overnight.core.worker import run_scheduler, sweep
from overnight.kit.lambdas import Handler, LambdaEvent, on_lambda
from overnight.kit.services import Services


def build(services: Services) -> Handler:
    plane = ControlPlane(services)

    def consume(record: SQSRecord) -> None:
        run_scheduler(plane, SchedulingPass.model_validate_json(record.body).organization_id)

    def handle(event: LambdaEvent, context: LambdaContext) -> Any:
        if "Records" in event:
            return process_partial_response(event, consume, BatchProcessor(EventType.SQS), context)
        sweep(plane)
        return None

    return handle


handler = on_lambda(build)
