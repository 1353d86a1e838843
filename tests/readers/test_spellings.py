"""One matrix and one sample table, as people, spreadsheets and R write them."""

import re

import pytest

from tests.readers.files import column_of, noted, rows_of

MATRIX = """gene,symbol,S1,S2,S3
007,Müller,1.5,1234.25,NA
1e5,"a, b",-2,0.125,3
NA,c,0.001,7,12345.5
x y,d,4,5.75,6
"""
MATRIX_ROWS = {
    "007": [1.5, 1234.25, None],
    "1e5": [-2, 0.125, 3],
    "NA": [0.001, 7, 12345.5],
    "x y": [4, 5.75, 6],
}
TABLE = """sample,group,weight,site,age
007,case,1234.25,Müller,NA
1e5,control,0.125,"a, b",3
S3,case,7,Müller,12345.5
S4,control,5.75,"a, b",6
"""


def cells(change, separator=","):
    def rewrite(text):
        rows = [re.findall(r'"[^"]*"|[^,]+', line) for line in text.splitlines()]
        return "".join(separator.join(map(change, row)) + "\n" for row in rows)

    return rewrite


def german(cell):
    return cell.replace(".", ",").strip('"')


def thousands(mark):
    return lambda cell: re.sub(r"^(\d+)(\d{3}[.,])", rf"\1{mark}\2", cell)


SPELLINGS = {
    "as it is": lambda text: text,
    "BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: cells(str, "\t")(text).replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 big-endian": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "Windows-1252": lambda text: text.encode("cp1252"),
    "decomposed accents": lambda text: text.replace("ü", "u\u0308", 1),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "no last newline": str.rstrip,
    "tabs": cells(lambda cell: cell.strip('"'), "\t"),
    "bars": cells(str, "|"),
    "spaces": cells(lambda cell: '"' + cell.strip('"') + '"', " "),
    "semicolons": cells(str, ";"),
    "decimal commas": cells(german, ";"),
    "decimal commas and tabs": cells(german, "\t"),
    "quoted decimal commas": cells(lambda cell: f'"{german(cell)}"'),
    "decimal commas quoted as needed": cells(
        lambda cell: f'"{german(cell)}"' if "," in german(cell) else cell
    ),
    "thousands commas": cells(lambda cell: '"' + thousands(",")(cell.strip('"')) + '"'),
    "thousands points": cells(lambda cell: thousands(".")(german(cell)), ";"),
    "thousands spaces": cells(lambda cell: thousands("\u202f")(german(cell)), ";"),
    "stray spaces": cells(lambda cell: f" {cell} "),
    "no-break spaces": cells(lambda cell: cell if '"' in cell else cell + "\xa0"),
    "trailing separators": lambda text: text.replace("\n", ",,\n"),
    "trailing separators below the header": lambda text: text.replace("\n", ",\n").replace(",\n", "\n", 1),
    "empty first column": lambda text: "".join("," + line for line in text.splitlines(True)),
    "empty columns": cells(str, ",,"),
    "empty rows": lambda text: "\n,,,,\n" + text.replace("\n", "\n\n  \n,,,,\n"),
    "title": lambda text: "Table S1, with a comma\n\n" + text,
    "padded titles": lambda text: "Table S1,,,,\nExported:,2024-01-02,,,\n,,,,\n" + text,
    "group headings": lambda text: ",,First,,Second\n" + text,
    "full row above the header": lambda text: "Plate,one,one,two,two\n\n" + text,
    "comments": lambda text: "# made by hand, twice; really\n" + text + "# the end\n",
    "commented header": lambda text: "#" + text,
    "separator line": lambda text: "sep=;\n" + cells(str, ";")(text),
    "footer": lambda text: text + "\nValues are means of two runs\n",
    "padded footer": lambda text: text + ",,,,\nValues are means of two runs,,,,\n",
    "total": lambda text: text + "Total,,10,,30\n",
    "R write.table": lambda text: text.split(",", 1)[1],
    "R write.csv": lambda text: '"",' + text.split(",", 1)[1],
    "R row numbers": lambda text: "".join(
        f'"{n or ""}",{line}' for n, line in enumerate(text.splitlines(True))
    ),
    "shielded ids": lambda text: text.replace("007", '="007"'),
    **{
        f"missing as {word!r}": lambda text, word=word: text.replace(",NA\n", f",{word}\n")
        for word in ("", "nan", "N/A", "#N/A", "NULL", "None", "-", ".", "n.d.", "#DIV/0!")
    },
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_matrix(read, spelling):
    matrix = read(SPELLINGS[spelling](MATRIX))
    assert rows_of(matrix) == MATRIX_ROWS
    assert list(matrix.samples) == ["S1", "S2", "S3"]
    assert matrix.annotation.to_dict("list") == {"symbol": ["Müller", "a, b", "c", "d"]}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_sample_table(read, spelling):
    table = read(SPELLINGS[spelling](TABLE), "samples")
    assert list(table.frame.index) == ["007", "1e5", "S3", "S4"]
    assert {name: column_of(table, name) for name in table.frame} == {
        "group": ["case", "control", "case", "control"],
        "weight": [1234.25, 0.125, 7, 5.75],
        "site": ["Müller", "a, b", "Müller", "a, b"],
        "age": [None, 3, 12345.5, 6],
    }


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["µ", "é", "IL-1ß", "37°C ± 1", "José\u2019s", "2\u20133"])
def test_few_accents_among_many_numbers(read, encoding, name):
    text = "gene,a,b\n" + "".join(f"g{n},{n}.5,-{n}.25\n" for n in range(300)) + f"{name},1,2\n"
    assert read(text.encode(encoding)).features[-1] == name
    assert read(f"gene,a\n{name},1\n".encode(encoding)).features[0] == name


def test_other_encodings_can_be_named(read):
    assert read("gene,a\n基因,1\n".encode("gb18030"), encoding="gb18030").features[0] == "基因"


def test_a_mark_that_could_be_either_is_not_guessed(read, refusal):
    text = "gene\ta\tb\ng1\t1,234\t12\ng2\t56\t7,890\n"
    error = refusal(text)
    assert (error.code, error.field) == ("ambiguous_number", "decimal") and "row 2" in error.message
    assert rows_of(read(text, decimal="."))["g1"] == [1234, 12]
    assert rows_of(read(text, decimal=","))["g1"] == [1.234, 12]


@pytest.mark.parametrize(("separator", "mark"), [("\t", ","), (";", "."), (";", ",")])
def test_many_marks_before_three_digits_tell_by_the_whole_numbers_beside_them(read, separator, mark):
    def table(second):
        rows = [f"g{n}{separator}{n}{mark}{n + 100}{separator}{second}\n" for n in range(1, 70)]
        return (
            separator.join(["gene", "a", "b\n"])
            + "".join(rows)
            + f"z{separator}{second}{separator}{second}\n"
        )

    assert rows_of(read(table("45")))["g1"] == [1101, 45]
    assert rows_of(read(table(f"4{mark}500")))["g1"] == [1.101, 4.5]


@pytest.mark.parametrize("cell", ["1,234", "1,5"])
def test_one_comma_typed_among_points_is_an_error(refusal, cell):
    rows = "".join(f"g{n}\t7.57\t6.25\n" for n in range(5))
    assert refusal(f"gene\ta\tb\n{rows}x\t{cell}\t2.5\n").code == "ambiguous_number"


def test_points_that_may_separate_thousands_are_not_guessed(refusal):
    assert refusal("gene\ta\tb\ng1\t1.100\t12\ng2\t560\t7.890\ng3\t2.000\t3\n").code == "ambiguous_number"


def test_a_separating_comma_is_no_decimal_comma(read):
    assert rows_of(read('gene,a,b,c\ng1,1,2,"3,5"\n')) == {"g1": [1, 2, 3.5]}


def test_lists_in_an_annotation_column_do_not_make_commas_decimal(read):
    matrix = read("gene\tprobes\ta\tb\ng1\t1,2,3\t7.572\t6.125\ng2\t3,4,5\t8.125\t9.001\n")
    assert rows_of(matrix)["g1"] == [7.572, 6.125]


def test_semicolons_in_every_row_of_a_csv_are_not_its_separator(read):
    matrix = read("gene,go,a,b\n" + "".join(f"g{n},GO:1;GO:2,1.5,2\n" for n in range(200)))
    assert list(matrix.samples) == ["a", "b"]


def test_labels_are_unified_but_genotypes_are_not(read):
    rows = zip(
        "abcde", ["Case", "case ", "case", "CONTROL.", "control"], ["AA", "Aa", "aa", "Aa", "AA"], strict=True
    )
    table = read("sample,group,genotype\n" + "\n".join(map(",".join, rows)), "samples")
    assert column_of(table, "group")[:3] == ["case"] * 3 and table.frame["group"].nunique() == 2
    assert column_of(table, "genotype") == ["AA", "Aa", "aa", "Aa", "AA"]
    assert noted(table, "'Case' as 'case'")
