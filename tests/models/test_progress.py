import logging
import sys

from gpuml.models._base.progress import progress_bar


def test_a_message_does_not_share_the_bars_line(capsys, monkeypatch):
    logger = logging.getLogger("gpuml")
    monkeypatch.setattr(logger, "handlers", [logging.StreamHandler(sys.stderr)])
    with progress_bar(3, "tree", shown=True):
        logger.warning("compiling")
    assert "compiling" in capsys.readouterr().err.splitlines()
    assert logger.filters == []
