"""The daemon: jobs, their stored state and the audit log."""
