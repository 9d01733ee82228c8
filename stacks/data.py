"""What must outlive the rest of a deployment: the database, the key and the bucket."""

from aws_cdk import Duration, RemovalPolicies, Stack
from aws_cdk import aws_kms as kms
from aws_cdk import aws_rds as rds
from aws_cdk import aws_s3 as s3
from constructs import Construct

from stacks.network import DATABASE_SUBNETS, NetworkStack

DATABASE_NAME = "overnight"
# The newest that CDK's template validation knows.
ENGINE_VERSION = rds.AuroraPostgresEngineVersion.VER_18_4


class DataStack(Stack):
    def __init__(self, scope: Construct, name: str, *, network: NetworkStack) -> None:
        super().__init__(scope, name, description="Overnight: the database, the key and the bucket")
        self.key = kms.Key(self, "Key", description="Overnight's database and stored secrets", enable_key_rotation=True)

        # The bucket and the secret use AWS's keys: with ours, reading either would take the right to decrypt.
        self.bucket = s3.Bucket(
            self,
            "Blobs",
            block_public_access=s3.BlockPublicAccess.BLOCK_ALL,
            encryption=s3.BucketEncryption.S3_MANAGED,
            enforce_ssl=True,
        )
        self.database_secret = rds.DatabaseSecret(self, "DatabaseSecret", username="overnight", dbname=DATABASE_NAME)

        # The cluster adds its host and port to the secret.
        rds.DatabaseCluster(
            self,
            "Database",
            engine=rds.DatabaseClusterEngine.aurora_postgres(version=ENGINE_VERSION),
            credentials=rds.Credentials.from_secret(self.database_secret),
            default_database_name=DATABASE_NAME,
            writer=rds.ClusterInstance.serverless_v2("Writer", publicly_accessible=False),
            serverless_v2_min_capacity=0.5,  # the worker's schedule would never let it pause
            serverless_v2_max_capacity=4,
            vpc=network.vpc,
            vpc_subnets=DATABASE_SUBNETS,
            security_groups=[network.database_group],
            storage_encryption_key=self.key,
            backup=rds.BackupProps(retention=Duration.days(7)),
            deletion_protection=True,
        )
        RemovalPolicies.of(self).retain()
