"""What this release tells its peers about itself. Sites upgrade at different times."""

RELEASE = "0.3.0"
PROTOCOL = 3  # releases with the same number can run jobs together
FIRST_RELEASE = "0.1.0"  # it spoke protocol 1, and named no release
