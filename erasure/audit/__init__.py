"""Checking whether erasure worked: the judges, the audit, and the measures of both papers."""
