"""The daemon: jobs, their stored state, the audit log and the control endpoint."""
