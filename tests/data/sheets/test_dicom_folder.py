import io
import os
import shutil
from pathlib import Path

import pydicom
import pytest
from pydicom import uid

from mrdf.cli.make_sheet import sheet
from mrdf.config.data_params import DataParams
from mrdf.core.errors import InputError
from mrdf.data.sheets.dicom_folder import read_export
from mrdf.data.sheets.reader import read_sheets
from tests.data.images.files import COLOUR, GREY, dicom
from tests.helpers import read_rows, save_fundus

EXPORT = Path("export")
OCT = {"SOPClassUID": uid.OphthalmicTomographyImageStorage, "Modality": "OPT"}
EN_FACE = {"SOPClassUID": uid.OphthalmicOpticalCoherenceTomographyEnFaceImageStorage}


def item(**tags):
    data = pydicom.Dataset()
    data.update(tags)
    return [data]


def coded(*values):
    return [item(CodeValue=value)[0] for value in values]


def typed(kind):
    return {"ImageType": ["ORIGINAL", "PRIMARY", "", kind]}


def save(name, pixels=COLOUR[:8, :8], **tags):
    """A photograph of P1's right eye, unless the tags say otherwise."""
    path = EXPORT / name
    path.parent.mkdir(parents=True, exist_ok=True)
    usual = {"PatientID": "P1", "StudyInstanceUID": "1.2.3", "StudyDate": "20240131", "ImageLaterality": "R"}
    photometric = "RGB" if pixels.shape[-1] == 3 else "MONOCHROME2"
    path.write_bytes(dicom(pixels, photometric, **usual | tags).getvalue())
    return path


def rows():
    table = read_export(EXPORT, EXPORT).table
    return [dict(zip(table.header, row, strict=True)) for _, row in table.rows]


def cases():
    paths = {}
    for row in rows():
        paths.setdefault(row["case_id"], []).append(row["path"])
    return sorted(paths.values())


def reasons():
    return {name: reason for reason, names in read_export(EXPORT, EXPORT).skipped.items() for name in names}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


SLO = {"AcquisitionDeviceTypeCodeSequence": coded("A-00E8A")}
FLUORESCEIN = {"ContrastBolusAgentSequence": coded("350086004")}
BOTH_DYES = {"ContrastBolusAgentSequence": coded("C-B02CC", "7292004")}
GREEN_LIGHT = {"LightPathFilterTypeStackCodeSequence": coded("445465004")}


@pytest.mark.parametrize(
    ("pixels", "tags", "modality"),
    [
        (COLOUR, {}, "cfp"),
        (COLOUR, typed("COLOR") | FLUORESCEIN, "cfp"),
        (COLOUR, {"SOPClassUID": uid.VLPhotographicImageStorage, "Modality": "OP"}, "cfp"),
        (COLOUR, {"SOPClassUID": uid.WideFieldOphthalmicPhotographyStereographicProjectionImageStorage}, "uwf"),
        (COLOUR, {"SOPClassUID": uid.SecondaryCaptureImageStorage, "Modality": "OP"}, "cfp"),
        (COLOUR, SLO | {"HorizontalFieldOfView": 200}, "uwf"),
        (COLOUR, SLO, "multicolor"),
        (COLOUR, typed("FA"), "ffa"),
        (GREY, FLUORESCEIN, "ffa"),
        (GREY, {"ContrastBolusAgent": "Indocyanine green"}, "icga"),
        (GREY, typed("ICG") | BOTH_DYES, "icga"),
        (GREY, BOTH_DYES | {"SeriesDescription": "FA late"}, "ffa"),
        (GREY, typed("AUTOFLUORESCENCE"), "faf"),
        (GREY, SLO | {"SeriesDescription": "Blue AF 30"}, "faf"),
        (GREY, {"SpecificCharacterSet": "GB18030", "SeriesDescription": "眼底自发荧光"}, "faf"),
        (COLOUR, typed("REDFREE") | FLUORESCEIN, "red_free"),
        (COLOUR, GREEN_LIGHT | {"SeriesDescription": "Color fundus"}, "red_free"),
        (GREY, FLUORESCEIN | {"SeriesDescription": "Red-free"}, "red_free"),
        (GREY, SLO | {"SeriesDescription": "Volume IR"}, "slo"),
        (GREY, OCT | {"SeriesDescription": "Macular thickness, IR"}, "oct"),
        (GREY, OCT | {"SeriesDescription": "OCT Angiography"}, "octa_bscan"),
        (GREY, EN_FACE | {"OphthalmicImageTypeCodeSequence": coded("128265")}, "octa"),
        (GREY, EN_FACE | {"OphthalmicImageTypeCodeSequence": coded("128266")}, "oct_enface"),
    ],
)
def test_the_modality_comes_from_the_tags(pixels, tags, modality):
    save("a", pixels[:8, :8], **tags)
    assert [row["modality"] for row in rows()] == [modality]


@pytest.mark.parametrize(
    ("pixels", "tags", "reason"),
    [
        (COLOUR, {"SOPClassUID": uid.SecondaryCaptureImageStorage, "Modality": "OT"}, "secondary capture"),
        (
            COLOUR,
            {"SOPClassUID": uid.SecondaryCaptureImageStorage, "Modality": "OP", "ConversionType": "WSD"},
            "secondary capture",
        ),
        (COLOUR, {"SOPClassUID": uid.OphthalmicThicknessMapStorage}, "thickness map"),
        (COLOUR, {"SOPClassUID": uid.VLPhotographicImageStorage, "Modality": "XC"}, "another kind"),
        (GREY, {"SOPClassUID": uid.CTImageStorage}, "another kind"),
        (GREY, OCT | typed("LOCALIZER"), "localizer"),
        (COLOUR, {"ImageType": ["DERIVED", "PRIMARY", "MONTAGE", "COLOR"]}, "montage"),
        (COLOUR, {"SeriesDescription": "OU Report"}, "report"),
        (COLOUR, {"AcquisitionDeviceTypeCodeSequence": coded("397247004")}, "not of the fundus"),
        (GREY, OCT | {"AnatomicRegionSequence": coded("T-AA200")}, "not of the fundus"),
        (GREY, {}, "grey photograph"),
        (GREY, typed("COLOR"), "grey photograph"),
        (GREY, BOTH_DYES, "both ffa and icga"),
        (GREY, FLUORESCEIN | GREEN_LIGHT, "both ffa and red_free"),
        (COLOUR, {"ImageLaterality": "B"}, "both eyes"),
        (COLOUR, {"Laterality": "L"}, "disagree on the eye"),
    ],
)
def test_nothing_passes_for_what_it_is_not(pixels, tags, reason):
    save("a", pixels[:8, :8], **tags)
    assert not rows() and reason in reasons()["a"]


def test_a_case_is_one_patients_study_of_one_eye_and_keeps_its_id_as_the_export_grows():
    save("x/1"), save("y/2", GREY, **OCT)
    (case_id,) = {row["case_id"] for row in rows()}
    save("a", ImageLaterality="", Laterality="L")
    save("b", PatientID="P01")
    save("c", StudyInstanceUID="1.2.4")
    save("d", **typed("FA"))
    assert cases() == [["a"], ["b"], ["c"], ["x/1", "d", "y/2"]]
    assert {row["path"]: row["case_id"] for row in rows()}["d"] == case_id
    assert case_id.startswith("P1_20240131_") and case_id.endswith("_right")


@pytest.mark.parametrize(
    ("tags", "warning"),
    [
        ({"PatientID": ""}, "2 of the images have no patient id"),
        ({"PatientID": "", "SOPInstanceUID": "1.9"}, "2 of the images have no patient id"),
        ({"ImageLaterality": ""}, "2 of the images do not say which eye"),
    ],
)
def test_a_file_with_no_patient_or_no_eye_joins_no_other(tags, warning):
    save("a", InstanceNumber=1, **tags), save("b", InstanceNumber=2, **tags)
    assert cases() == [["a"], ["b"]]
    assert read_export(EXPORT, EXPORT).warnings[0].startswith(warning)


def test_people_who_share_an_id_are_kept_apart():
    save("a", IssuerOfPatientID="A"), save("b", IssuerOfPatientID="B", StudyInstanceUID="1.5")
    for name in "cd":
        save(name, PatientID="P2", StudyInstanceUID="", PatientName=f"Planted^{name}")
    save("e", PatientID="P3", PatientBirthDate="19500101"), save("f", PatientID="P3", PatientBirthDate="19600101")
    assert cases() == [["a"], ["b"], ["c"], ["d"]]
    assert {row["path"]: row["patient_id"] for row in rows()} == {"a": "P1@A", "b": "P1@B", "c": "P2", "d": "P2"}
    assert list(reasons()) == ["e", "f"]


def test_frames_say_their_own_eye_and_time():
    def frame(eye, time):
        content = item(FrameAcquisitionDateTime=f"20240131{time}")
        return item(FrameAnatomySequence=item(FrameLaterality=eye), FrameContentSequence=content)[0]

    volume = GREY[:24, :8].reshape(3, 8, 8)
    shared = item(FrameAnatomySequence=item(FrameLaterality="L"))
    save("oct", volume, ImageLaterality="", SharedFunctionalGroupsSequence=shared, **OCT)
    frames = [frame("R", "1002"), frame("L", "1001"), frame("R", "1000")]
    save("ffa", volume, ImageLaterality="B", PerFrameFunctionalGroupsSequence=frames, **typed("FA"))
    assert [(row["eye"], row["path"]) for row in rows()] == [
        *(("left", "ffa#2"), ("left", "oct")),
        *(("right", "ffa#3"), ("right", "ffa#1")),
    ]


@pytest.mark.parametrize(
    "times",
    [
        [{"AcquisitionDateTime": stamp} for stamp in ("20240131235950.25", "20240131235950.5+0800", "202402010001")],
        [{"AcquisitionTime": time} for time in ("2358", "235930", "000100")],
        [{"ContentDate": "20240131", "ContentTime": time} for time in ("2358", "0001", "0010")],
        [{"AcquisitionDate": "20240131", "AcquisitionTime": time} for time in ("0700", "0701", "2100")],
        [{"AcquisitionDateTime": "202401312359"}, {"AcquisitionTime": "0001"}, {"ContentTime": "0002"}],
        [{"InstanceNumber": number} for number in (2, 10, 11)],
        [{"InstanceNumber": 3, "ContentTime": "09"}, {"InstanceNumber": 2}, {"InstanceNumber": 1, "ContentTime": "10"}],
    ],
)
def test_an_angiogram_is_in_time_order(times):
    for name, tags in zip("cab", times, strict=True):
        save(name, **typed("FA"), **tags)
    assert [(row["view"], row["path"]) for row in rows()] == [("1", "c"), ("2", "a"), ("3", "b")]


def test_every_file_is_in_the_sheet_or_is_listed_with_a_reason():
    content = save("a").read_bytes()
    (EXPORT / "0 copy.dcm").write_bytes(content[:-20])
    (EXPORT / "no preamble").write_bytes(save("no preamble").read_bytes()[128:])
    bare = pydicom.dcmread(save("no meta"))
    del bare.file_meta
    bare.preamble = None
    bare.save_as(buffer := io.BytesIO(), implicit_vr=True)
    (EXPORT / "no meta").write_bytes(buffer.getvalue())
    (EXPORT / "cut").write_bytes(content[:400])
    (EXPORT / "DICOMDIR").write_bytes(content[:300])
    save_fundus(EXPORT / "preview.png")
    save("moved 1", SOPInstanceUID="1.9"), save("moved 2", SOPInstanceUID="1.9", PatientID="P2")
    save("back\\slash")
    (EXPORT / "loop").symlink_to(EXPORT.absolute())
    (EXPORT / "dangling").symlink_to("gone")
    os.mkfifo(EXPORT / "pipe")
    assert cases() == [["a", "no meta", "no preamble"]]
    expected = {"0 copy.dcm": "same instance", "cut": "cut short", "DICOMDIR": "index", "preview.png": "not DICOM"}
    expected |= {"moved 1": "another patient", "moved 2": "another patient", "back\\slash": "cannot hold its path"}
    expected |= {"dangling": "No such file", "pipe": "not DICOM"}
    assert {name: expected[name] in reason for name, reason in reasons().items()} == dict.fromkeys(expected, True)


@pytest.mark.parametrize(
    ("patient", "character_set", "encoded"),
    [
        *((patient, "ISO_IR 100", None) for patient in ("0012", "=1+1", "-A7", "@7", "1e5", 'a,"b', "Ü7")),
        *(("眼科007", name, None) for name in ("ISO_IR 192", "GB18030", "GBK")),
        ("眼科007", ["", "ISO 2022 IR 58"], b"\x1b$)A" + "眼科007".encode("gb2312")),
        ("眼科007", None, "眼科007".encode("gbk")),
    ],
)
def test_ids_and_paths_survive_the_sheet(patient, character_set, encoded, tmp_path):
    tags = {"SpecificCharacterSet": character_set} if character_set else {}
    path = save("-病人/IM1", PatientID=encoded or patient, **tags)
    (tmp_path / "far/away").mkdir(parents=True)
    Path("link").symlink_to(tmp_path / "far/away")
    for out in (Path("link/new/cases.csv"), EXPORT / "cases.csv"):
        sheet(EXPORT, out)
        (case,) = read_sheets(DataParams(), str(out)).rows
        assert (case.patient_id, case.id) == (patient, rows()[0]["case_id"])
        assert next(case.images).source.samefile(path)
        assert not any(cell.startswith(("=", "-", "@")) for cell in read_rows(out)[0].values())


def test_the_command_writes_no_name_and_overwrites_nothing(capsys):
    save("1/a"), save("1/b", GREY)
    (EXPORT / "DICOMDIR").touch()
    sheet(EXPORT / "DICOMDIR", out := Path("cases.csv"))
    text, said = out.read_text(), capsys.readouterr().err
    assert text.startswith("case_id,patient_id,eye,modality,path,view,label\n")
    assert text.endswith(",P1,right,cfp,export/1/a,1,\n") and "Planted" not in text
    assert "which kind):\n  1/b\n" in said and "Warning" not in said
    save("NAME_PLANTED/c")
    with pytest.raises(InputError, match="may have filled in"):
        sheet(EXPORT, out)
    assert out.read_text() == text
    assert "1 of the images have the patient's name in their path" in read_export(EXPORT, EXPORT).warnings[0]
    shutil.rmtree(EXPORT)
    save_fundus(EXPORT / "a.png")
    with pytest.raises(InputError, match="has no DICOM"):
        sheet(EXPORT, Path("other.csv"))
    assert not Path("other.csv").exists()


@pytest.mark.parametrize(
    ("patients", "is_export"),
    [
        ({"PAT1/s1/a": "7", "PAT1/s2/a": "7", "PAT2/a": "8"}, True),
        ({"20240131/a": "7", "20240131/b": "8", "2024-01-31/a": "9"}, True),
        ({"DICOM/a": "7", "DICOM/b": "8"}, True),
        ({"a": "7"}, True),
        ({"DR/a": "7", "DR/b": "8", "AMD/a": "9"}, False),
        ({"0/a": "0", "0/b": "8", "1/7/a": "7", "1/9/a": "9"}, False),
        ({"DR/a": "ANON", "AMD/a": "ANON"}, False),
        ({"DR/a": "", "AMD/a": ""}, False),
    ],
)
def test_patients_folders_are_not_classes(patients, is_export):
    for name, patient in patients.items():
        save(name, PatientID=patient)
    if not is_export:
        assert len(read_sheets(DataParams(), str(EXPORT)).rows) == len(patients)
        (EXPORT / "DICOMDIR").touch()
    with pytest.raises(InputError, match="Run `mrdf sheet export"):
        read_sheets(DataParams(), str(EXPORT))
