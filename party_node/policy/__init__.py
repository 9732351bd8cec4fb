"""The disclosure rules, the ledger of releases, and the jobs that wait for the custodian."""

from party_node.policy.case import Case, Ruling
from party_node.policy.holds import Hold, Request
from party_node.policy.policy import Policy
from party_node.policy.settings import Rules

__all__ = ["Case", "Hold", "Policy", "Request", "Rules", "Ruling"]
