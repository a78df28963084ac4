from tests.engines.cases import Case
from tests.support.made import made
from tests.support.tiny import tiny_model


def tiny(scratch):
    return made("autogptq", [(tiny_model(scratch / "tiny"), {})])[0]


CASES = {"autogptq": Case("autogptq", tiny)}
