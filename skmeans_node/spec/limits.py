"""Every stated limit. docs/reference/limits.md lists them for users."""

MIN_ROWS = 10
MAX_SITES = 1_000
MAX_FEATURES = 10_000  # a numeric column is one feature, a categorical one has one per level
MAX_K = 1_000
MAX_ITER = 10_000
MAX_MODELS = 400  # fitted side by side in one job
MAX_RESAMPLES = 1_000  # over all values of k
MAX_ROUND_VALUES = 1_500_000  # centres × features in one round, which keeps it within a frame
MAX_MAGNITUDE = 1e100  # of a cell; the first Π-sum is sized for it
MIN_SPREAD = 1e-100  # of a column that is not constant; finer differences are lost in that sum
MAX_WAIT_SECONDS = 7 * 24 * 3600.0  # also how long a job waits for a steward to decide

MAX_MODEL_BYTES = 4 * 2**20  # of a model that is applied; it travels with the job
MAX_COMPARED_K = 50  # with --refit or --against
MAX_NAME_CHARACTERS = 30  # of a cluster

MAX_OUTCOMES = 10
MAX_OUTCOME_K = 20
MAX_COVARIATE_TERMS = 60  # a number is one term, and a category has one for each level
MAX_OUTCOME_CELLS = 200_000_000  # a site's rows × a model's terms; a step takes up to 16 bytes for each

MAX_SEALED_ROWS = 10_000_000
MAX_SEALED_CELLS = 50_000_000  # a holder keeps 16 bytes for each
MAX_SEALED_FEATURES = 1_000
MAX_SEALED_K = 200
MAX_SEALED_STARTS = 32

MAX_COLLECTION_ROWS = 1_000_000
MAX_UPLOAD_BYTES = 2**20  # it must arrive within HANDSHAKE_SECONDS
MAX_INVITATIONS_AT_ONCE = 10_000  # in one request
INVITATION_DAYS = 30.0
MAX_INVITATION_DAYS = 3_650

MAX_FRAME_BYTES = 64 * 2**20
MAX_QUEUED_JOBS = 32  # queued or running
MAX_AWAITING_APPROVAL = 32
MAX_OPEN_JOBS = MAX_QUEUED_JOBS + MAX_AWAITING_APPROVAL
MAX_UNAUTHENTICATED = 256
HANDSHAKE_SECONDS = 10.0
MAX_RUNNING_JOBS = 2
MAX_REASON_CHARACTERS = 500  # of a steward's denial; the rest is cut off
MAX_WARNINGS = 100  # that a site keeps for a job
MAX_COHORTS = 64
MAX_COHORT_PLACES = 2_000  # over all cohorts
