import pytest

from gpuml import TrainData

ROWS = "name,a,b\nx,1,10\ny,2,20\nz,6,60.5\nw,3,10\n"


@pytest.mark.parametrize(
    "end", ["Average,3,25.1\n", "Total,12,100.5\nMean,3,25.125\n", "Avg,,25.1\nTotal,12,100.5\n"]
)
def test_rows_of_averages_are_left_out(tmp_path, end):
    (tmp_path / "t.csv").write_text(ROWS + end)
    with pytest.warns(UserWarning, match="Left out the last row"):
        assert len(TrainData.from_file(tmp_path / "t.csv")) == 4


def test_a_row_that_is_only_called_average_stays(tmp_path):
    (tmp_path / "t.csv").write_text(ROWS + "Average,3,7\n")
    assert len(TrainData.from_file(tmp_path / "t.csv")) == 5


def test_durations_are_not_taken_for_categories(tmp_path):
    rows = "".join(f"{n % 3 + 1}h {n}m,{n}.5\n" for n in range(40))
    (tmp_path / "t.csv").write_text("time,y\n" + rows)
    with pytest.raises(ValueError, match="numbers with units that cannot be read"):
        TrainData.from_file(tmp_path / "t.csv")
