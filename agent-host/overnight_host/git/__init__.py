"""All of the git that the steward runs: in repositories that no agent can write, and with remotes."""
