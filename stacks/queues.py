"""The worker's queue and the pools' queues, each with a dead-letter queue."""

from aws_cdk import Duration
from aws_cdk import aws_sqs as sqs
from constructs import Construct

from overnight.topology import DEFAULT_POOL, FUNCTIONS, WORKER_QUEUE


class Queues(Construct):
    def __init__(self, scope: Construct, name: str) -> None:
        super().__init__(scope, name)
        # Six timeouts is AWS's advice: it leaves Lambda room to retry a throttled batch.
        self.consumed = {spec.queue: self._queue(spec.queue, 6 * spec.timeout_s) for spec in FUNCTIONS if spec.queue}
        self.worker = self.consumed[WORKER_QUEUE]
        # A host holds a message only while it claims the run.
        self.pools = {pool: self._queue(f"pool-{pool}", 60) for pool in (DEFAULT_POOL,)}

    def _queue(self, name: str, visibility_s: int) -> sqs.Queue:
        dead_letters = sqs.Queue(
            self,
            f"{name}-dead",
            retention_period=Duration.days(14),
            encryption=sqs.QueueEncryption.SQS_MANAGED,
            enforce_ssl=True,
        )
        return sqs.Queue(
            self,
            name,
            visibility_timeout=Duration.seconds(visibility_s),
            dead_letter_queue=sqs.DeadLetterQueue(queue=dead_letters, max_receive_count=5),
            encryption=sqs.QueueEncryption.SQS_MANAGED,
            enforce_ssl=True,
        )
