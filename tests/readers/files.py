"""Small simulated files in each format, and ways to look at what was read."""

import io
import zipfile

import h5py
import numpy as np
import pandas as pd
import scipy.sparse
import xlsxwriter


def frame_of(matrix):
    return pd.DataFrame(matrix.values.T, index=matrix.features, columns=matrix.samples)


def rows_of(matrix):
    """The values by feature, with None for missing."""
    rows = zip(matrix.features, matrix.values.T.tolist(), strict=True)
    return {feature: [None if np.isnan(value) else value for value in row] for feature, row in rows}


def column_of(table, name):
    return [None if pd.isna(value) else value for value in table.frame[name]]


def noted(dataset, *words):
    return any(all(word in note for word in words) for note in dataset.notes)


def tabbed(text):
    """Tab-separated text from lines whose cells are set off by bars."""
    return "".join(line.strip().replace("|", "\t") + "\n" for line in text.strip().splitlines())


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def workbook(sheets, *, corner=(0, 0), edit=lambda sheet: None):
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"in_memory": True, "default_date_format": "d-mmm"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            edit(sheet)
            for at, row in enumerate(rows):
                sheet.write_row(corner[0] + at, corner[1], row)
    return buffer.getvalue()


ANNDATA_VALUES = np.array([[0, 1.5, 2], [3, 0, 0], [0, 0, 6], [7, 8, 0]])


def anndata(layout="dense", edit=lambda root: None):
    """Four samples by three genes, laid out as AnnData's on-disk specification says."""
    buffer = io.BytesIO()
    with h5py.File(buffer, "w") as root:
        if layout == "dense":
            root["X"] = ANNDATA_VALUES.astype(np.float32)
        else:
            sparse = getattr(scipy.sparse, layout)(ANNDATA_VALUES)
            group = root.create_group("X")
            group.attrs.update({"encoding-type": layout, "shape": sparse.shape})
            group.update(data=sparse.data, indices=sparse.indices, indptr=sparse.indptr)
        root["layers/counts"] = (ANNDATA_VALUES * 200).astype(np.int32)
        obs, var = root.create_group("obs"), root.create_group("var")
        obs.attrs.update({"_index": "_index", "column-order": ["group", "age", "visits"]})
        obs.update({"_index": ["007", "s2", "s3", "s4"], "age": [41.5, np.nan, 60, 38]})
        obs.update({"group/categories": ["case", "control"], "group/codes": [0, 1, -1, 1]})
        obs.update({"visits/values": [1, 2, 3, 4], "visits/mask": [False, False, False, True]})
        var.attrs.update({"_index": "id", "column-order": ["symbol"]})
        var.update(id=["E1", "E2", "E3"], symbol=["TP53", "MYC", "EGFR"])
        edit(root)
    return buffer.getvalue()


GEO = tabbed("""
    !Series_title|"A study, of sorts; simulated"

    !Sample_title|"one"|"two"|"three"
    !Sample_geo_accession|"GSM1"|"GSM2"|"GSM3"
    !Sample_characteristics_ch1|"age: 41"|"tissue: liver"|"Age: 63"
    !Sample_characteristics_ch1|"tissue: liver"|""|"tissue: lung: left"
    !Sample_contact_email|"a@example.org"|"a@example.org"|"a@example.org"
    !series_matrix_table_begin
    "ID_REF"|"GSM1"|"GSM2"|"GSM3"
    "1007_s_at"|7.572|null|6.25
    7892501|1.125|2.25|
    !series_matrix_table_end
""")
GCT_12 = tabbed("""
    #1.2
    2|2
    NAME|Description|a|b
    g1|7157|-1.5|2
    g2|na|3|
""")
GCT_13 = tabbed("""
    #1.3
    2|3|2|2
    id|symbol|weight|a|b|c
    drug|na|na|DMSO|none|DMSO
    dose|na|na|0.5|-666|10
    g1|TP53|0.25|1.5|2.5|3.5
    g2|MYC|0.75|4|5|NaN
""")
FEATURECOUNTS = tabbed("""
    # Program:featureCounts v2.0.1; Command:"featureCounts" "-a" "x.gtf"
    Geneid|Chr|Start|End|Strand|Length|/data/a_1.sorted.bam|/data/a_2.sorted.bam
    g1|1;1|100;300|200;400|+;+|202|10|0
    g2|2|500|599|-|100|3|7
""")
HTSEQ = tabbed("g1|10\ng2|0\ng3|7\n__no_feature|500\n__ambiguous|20")
STAR = tabbed("""
    N_unmapped|9|9|9
    N_multimapping|8|8|8
    N_noFeature|7|70|7
    N_ambiguous|6|1|1
    g1|10|1|9
    g2|0|0|0
""")
GDC = tabbed("""
    # gene-model: GENCODE v36
    gene_id|gene_name|gene_type|unstranded|stranded_first|stranded_second|tpm_unstranded|fpkm_unstranded|X
    N_unmapped|||9|9|9|||
    E1.5|TP53|protein_coding|429|1|428|92.5|15.25|7.5
    E2.1|MYC|protein_coding|3|0|3|0.5|0.25|0.125
""").replace("X", "fpkm_uq_unstranded")
MAXQUANT = tabbed("""
    Protein IDs|Gene names|Intensity|Intensity a|Intensity b|LFQ intensity a|LFQ intensity b|Reverse|id
    P1;P2|TP53|3000|1000|2000|1100|0||0
    REV__P3||700|300|400|350|450|+|1
    P4||9000|4000|5000|4100|5100||2
""")
CBIOPORTAL_SAMPLES = tabbed("""
    #Patient Identifier|Sample Identifier|Age
    #Patient identifier|Sample identifier|Age at diagnosis
    #STRING|STRING|NUMBER
    #1|1|1
    PATIENT_ID|SAMPLE_ID|AGE
    P1|P1-01|55
    P2|P2-01|[Not Available]
""")
MANIFEST = """Illumina, Inc.,,,
[Heading],,,,
Descriptor File Name,Simulated.bpm,,,
Loci Count ,2,,,
[Assay],,,,
IlmnID,AddressA_ID,CHR,MAPINFO,UCSC_RefGene_Name
cg01,0031717405,X,8553009,TTTY18;TTTY18
cg02,43735348,7,9363356,
[Controls],,,,
21630339,STAINING,-99,DNP(20K),,,
"""
GMT = tabbed("first|http://example.org|TP53|MYC|TP53|\nsecond||NA|007\nvoid|nothing")
