from functools import partialmethod

import pytest
from forced_engines import ForcedFactory

from vicino.search.index import Index


class SkippingFactory(ForcedFactory):
    is_skipped = False

    def supports_space(self, space):
        if not super().supports_space(space):
            self.is_skipped = True
            pytest.skip(f"the {self.name} engine does not support {type(space.norm).__name__}")
        return True


@pytest.fixture
def use_engine(monkeypatch):
    """Return a function that makes the estimators fitted from now on use the named engine.

    The test is skipped if the engine does not support its metric, and fails if none has run.
    """
    factories, init_index = [], Index.__init__

    def set_engine(name):
        factories.append(SkippingFactory(name))
        init_with_factory = partialmethod(init_index, engine_factory=factories[-1])
        monkeypatch.setattr(Index, "__init__", init_with_factory)

    yield set_engine
    assert any(factory.has_run or factory.is_skipped for factory in factories), "no engine ran"
