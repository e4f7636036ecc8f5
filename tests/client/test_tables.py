from alterscope.tables import read_table
from support import fails


def test_a_misspelt_column_is_answered_with_those_that_there_are(tmp_path):
    (tmp_path / "cohort.csv").write_text("Our cohort\nFile;Label;Site\na.png;benign;north\n")
    with fails("BAD_DATA", "file, stie; its columns are file, label, site$"):
        read_table(tmp_path / "cohort.csv", "file", "stie")
