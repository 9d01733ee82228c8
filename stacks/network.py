"""The VPC, and who may talk to whom inside it."""

from aws_cdk import Stack
from aws_cdk import aws_ec2 as ec2
from constructs import Construct

FUNCTION_SUBNETS = ec2.SubnetSelection(subnet_type=ec2.SubnetType.PRIVATE_WITH_EGRESS)
DATABASE_SUBNETS = ec2.SubnetSelection(subnet_type=ec2.SubnetType.PRIVATE_ISOLATED)


class NetworkStack(Stack):
    def __init__(self, scope: Construct, name: str) -> None:
        super().__init__(scope, name, description="Overnight: the network")
        self.vpc = ec2.Vpc(
            self,
            "Vpc",
            max_azs=2,  # the fewest that Aurora accepts
            nat_gateways=1,  # the functions' way to model providers and to AWS's own APIs
            subnet_configuration=[
                ec2.SubnetConfiguration(name="Public", subnet_type=ec2.SubnetType.PUBLIC, cidr_mask=24),
                ec2.SubnetConfiguration(name="Private", subnet_type=ec2.SubnetType.PRIVATE_WITH_EGRESS, cidr_mask=20),
                ec2.SubnetConfiguration(name="Database", subnet_type=ec2.SubnetType.PRIVATE_ISOLATED, cidr_mask=24),
            ],
        )
        # Free, and keeps transcripts off the metered NAT.
        self.vpc.add_gateway_endpoint("S3", service=ec2.GatewayVpcEndpointAwsService.S3, subnets=[FUNCTION_SUBNETS])

        self.function_group = ec2.SecurityGroup(self, "Functions", vpc=self.vpc)
        # Not in the data stack, which could not delete a group that its retained cluster still uses.
        self.database_group = ec2.SecurityGroup(self, "Database", vpc=self.vpc, allow_all_outbound=False)
        self.database_group.add_ingress_rule(self.function_group, ec2.Port.POSTGRES, "Functions")
