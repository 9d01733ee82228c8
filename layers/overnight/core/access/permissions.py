from enum import StrEnum


class Permission(StrEnum):
    OWN_ACCOUNT = "own_account"  # anyone who has signed in
    READ = "read"
    PLAN = "plan"
    STEER = "steer"
    APPROVE = "approve"
    ADMINISTER = "administer"
    ADMINISTER_PLATFORM = "administer_platform"
    # No person holds these.
    CALL_MODELS = "call_models"
    WORK_OWN_TICKET = "work_own_ticket"
    HOST_RUNS = "host_runs"
    DRIVE = "drive"


class Role(StrEnum):
    VIEWER = "viewer"
    ENGINEER = "engineer"
    APPROVER = "approver"
    ORGANIZATION_ADMIN = "organization-admin"
    PLATFORM_ADMIN = "platform-admin"


_VIEWER = frozenset({Permission.OWN_ACCOUNT, Permission.READ})
_ENGINEER = _VIEWER | {Permission.PLAN, Permission.STEER}
_APPROVER = _ENGINEER | {Permission.APPROVE}
_ORGANIZATION_ADMIN = _APPROVER | {Permission.ADMINISTER}

GRANTS = {
    Role.VIEWER: _VIEWER,
    Role.ENGINEER: _ENGINEER,
    Role.APPROVER: _APPROVER,
    Role.ORGANIZATION_ADMIN: _ORGANIZATION_ADMIN,
    Role.PLATFORM_ADMIN: _ORGANIZATION_ADMIN | {Permission.ADMINISTER_PLATFORM},
}

# Use cases with these are about no one organization, and run as the system's database role.
PLATFORM_WIDE = frozenset({Permission.OWN_ACCOUNT, Permission.ADMINISTER_PLATFORM})
WITHIN_ORGANIZATION = _ORGANIZATION_ADMIN - PLATFORM_WIDE
