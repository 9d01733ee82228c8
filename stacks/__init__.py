"""Overnight on AWS, as CDK stacks and constructs that follow `overnight.topology`."""
