from tests.engines.cases import Case
from tests.support.hqq_models import hqq_model
from tests.support.tiny import tiny_model

CASES = {"hqq": Case("hqq", lambda scratch: hqq_model(tiny_model(scratch / "tiny")))}
