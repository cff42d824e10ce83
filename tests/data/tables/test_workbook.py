import numpy as np
import pandas as pd
import pytest

from gpuml import TrainData

TABLE = pd.DataFrame(
    {
        "day": pd.date_range("2024-01-02", periods=8),
        "price": [1.234, 950, 1.2, np.nan, 3, 4, 5, 6],
        "land": ["NA", "DE", "Zürich, CH", "DE"] * 2,
        "paid": [True, False] * 4,
        "sold": ["yes", "no"] * 4,
    }
)


def test_a_sheet_gives_the_text_files_result(tmp_path):
    TABLE.to_csv(tmp_path / "t.csv", index=False)
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        pd.DataFrame().to_excel(book, sheet_name="Empty")
        TABLE.to_excel(book, sheet_name="Sales", index=False, startrow=3, startcol=1)
        book.sheets["Sales"]["B2"], book.sheets["Sales"]["C8"] = "Sales, 2024", "#DIV/0!"
    with pytest.warns(UserWarning, match="Skipped"):
        found = TrainData.from_file(tmp_path / "t.xlsx")
    expected = TrainData.from_file(tmp_path / "t.csv")
    pd.testing.assert_frame_equal(found.X, expected.X)
    assert found.y.tolist() == expected.y.tolist()


def test_one_of_several_sheets_must_be_named(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "t.xlsx") as book:
        TABLE.to_excel(book, sheet_name="All", index=False)
        TABLE[:4].to_excel(book, sheet_name="Some", index=False)
    assert len(TrainData.from_file(path, sheet="some")) == 4
    for sheet, message in (None, "'All', 'Some'. Give --sheet"), ("None", "is not among"):
        with pytest.raises(ValueError, match=message):
            TrainData.from_file(path, sheet=sheet)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ValueError, match="cannot be read as an Excel workbook"):
        TrainData.from_file(path)
