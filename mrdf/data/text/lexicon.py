"""What tells the words of a finding from a person's name."""

import re
from functools import cache
from typing import Any

# The commonest surnames, less those that usually start a finding: 左, 双, 全, 单, 成, 包, 管 and the like.
SURNAME = (
    "(?:欧阳|司马|上官|诸葛|司徒|东方|皇甫|夏侯|令狐|慕容|[王李张刘陈杨黄赵吴周徐孙马朱胡郭何林高罗郑梁谢宋唐许邓韩冯曹彭"
    "曾肖田董潘袁蔡蒋余于杜叶程魏苏吕丁任卢姚沈钟姜崔谭陆范汪廖石金韦贾夏付方邹熊白孟秦邱侯江尹薛闫雷龙黎史陶贺毛段郝顾"
    "龚邵万覃武钱戴严欧莫孔向常汤康易乔赖文施洪辛柯庄温季鲁葛伍柳倪聂章俞岳翟殷詹申耿焦毕齐尚颜芦樊兰祝牛邢安梅盛童霍裴"
    "涂苗谷凌纪舒阮宁靳甘代傅阎萧喻蒲滕鲍柴蒙华房屈饶解牟艾尤穆卓古吉缪简项褚娄窦戚岑景党宫费卜冷晏席卫米柏宗瞿桂佟臧闵"
    "苟邬卞姬仇栾隋刁沙荣巫寇桑郎甄丛仲虞敖巩佘池麦邝庞翁游符路关曲乐祁冉骆鞠])"
)
# These are everyday words in reports too.
WORDY_SURNAMES = "黄白高周于余孔房尚段毛向方常程安任易游池屈冷曲史石金严田莫荣华文路关解符项古米沙丛巩麦叶万温宫代景颜"
# Characters of findings and of grammar that given names do not have.
GIVEN_NAME_CHARACTER = (
    "[^\\W\\x00-\\u33ff眼膜斑盘视网血管脉渗漏病变肿疣症炎瘤障孔裂脱灶疤瘢痕萎缩窄塞阻糊浊混鞘絮点片状性度压径凹陷杯液胶纤"
    "膨疼痛痒胀畸障缺损伤疗治诊检查术药注射剂糖尿胞腔瞳睑眶颞鼻侧边缘界区域部位级期型层段圈环弧纹色素影像图照荧灌染癌酸"
    "旧差弱薄低降减增稳疑似诉述患者左右双两各均未无不否没见现示呈伴有因于为在的了与及或并且但已曾行经由较约稍略仍再复随"
    "访议请需须待予给做到至从被把对将是就来去此该其每次前后内外上下个号床岁男女科院室医师签审核报告例常般重轻态况配合"
    "服用戴镜针滴查量数值率围径扩散浸润硬软迂曲粗细暗翳胬衄痂痣囊窝体构织细动晶感反突认说称今昨往既目自近姓名会氏]"
)
# Drugs, devices and findings that have the shape of a name.
NAME_LIKE_TERM = (
    "(?:曲安奈|曲伏|雷珠|康柏|卢美根|苏为坦|施图伦|毛果|施莱|马来|马方|马凡"
    "|蔡司|黄白|黄绿|金黄|张力|房水|余同|高危|高峰期)"
)

_EPONYMS = """
    adie allen alport amalric amsler axenfeld bardet behcet behçet bergmeister berlin best biedl bietti bjerrum bonnet
    bowman bruch carolina charles coats cogan dalen descemet doyne drance eales elschnig favre fleischer foster frisen
    fuchs gass goldmann graves grönblad gunn haab haller harada henle herick hippel hollenhorst horner hruby hutchinson
    irvine ishihara jones kayser keith kennedy koyanagi krukenberg kyrieleis leber lindau lisch marcus marfan mason
    mittendorf muller müller norrie north oguchi paton purtscher refsum rieger roth sachs salus sattler scheie schlemm
    schwalbe seidel shafer shaffer sheridan siegrist sjögren snellen sorsby spaeth stargardt stickler sturge susac tay
    tenon terson tyndall uhthoff usher valsalva vogt von wagener wagner watzke weber weiss wilson wyburn
"""
_CLINICAL = """
    abnormal absent active acuity acute adult advanced advice advise advised afferent age albinism amd aneurysm
    aneurysms angioid anterior arcade area armd artefact artery artifact asteroid atypical av avastin azoor background
    beading benign beovu bilateral birdshot bleed blind blood blot blurred blurry both branch brao brvo bscan buckle
    camera canon cataract cataracts cells central cfp changes choroid chronic cirrus clarus classic clear cloudy cme cmo
    cmt cnv cnvm coloboma comment complex conclusion cone continue copper cornea cotton crao crescent crvo csc cscr csme
    csr cup cupping cyst cystoid defect dense detached deteriorating device diabetes diamox differential diffuse dilated
    dim disc discharge discharged disease disk dme dmo dot dots dr drug drugs drusen dry dull dx early edema equal erm
    etdrs exam exudate exudates eye eyes eylea fa faf faint faz ffa field fields finding findings flame flare flashes
    flat fleck flecks floater floaters floppy fluid focal fold folds follow fovea foveal fundi fundus ghost glare good
    grade hard haze hazy healthy heidelberg heme history hole holes humphrey icg icga ii iii ilm iluvien image images
    impression improved improving inactive infarct inferior intact iol iop iris irma iv izervay juvenile kenalog known
    lacquer laser late lattice layer le leak leakage leaking left lens lesion lesions likely line lines lipid loss
    lucentis lupus macula margin margins mass mature media medications meds membrane mewds migraine mild minimal
    moderate monitor myope naevus nasal negative nerve nevus new nicking nidek nil none normal npdr nuclear nvd nve
    observe oct octa octopus od oedema old optic optomap optometrist optos optovue os ou ozurdex pale pallor pascal
    pattern pcv pdr ped pigment pink plan plaque plaquenil plaques poag poor positive posterior prematurity present
    pressure presumed previous prp pterygium pucker pupil pupils pvd quality query quiet rao rapd rd re recheck
    recommend red refer reflex repeat resolved resolving result retake retina review right rim ring rings rnfl rod rop
    routine rp rpe rvo rx sarcoid scar scarring scars scotoma senile serous severe sharp sheathing shunt sign signs
    silver snowballs snowbanking soft spectralis spot spots stable stage staining streak streaks stria striae summary
    superior suspect suspected susvimo swelling swollen syfovre syndrome synechiae syphilis tear tears telangiectasia
    temporal tessellated test thickening thinning tigroid tilted topcon tortuous toxocara trace triton tumor tumour type
    typical unchanged unclear ungradable unremarkable urgent va vabysmo varix vein venous vessel vessels visual visudyne
    vitelliform vitreous vkh vmt wet wnl wool worse worsening xalatan zeiss
"""
_GRAMMAR = """
    a after all also although an and as at before but for from furthermore he her his however i if in is it its may
    neither no not of on only or otherwise overall per please see she since that the there these they this though to was
    we when while will with within without yes
"""
EPONYMS = frozenset(_EPONYMS.split())
GRAMMAR_WORDS = frozenset(_GRAMMAR.split())
_CLINICAL_WORDS = frozenset(_CLINICAL.split())
_CLINICAL_FORM = re.compile(
    r"(?:hyper|hypo|intra|micro|macro|neo|peri|pseudo|retin|macul|choroi|chorio|vitre|papill|fluor|angio|h?a?emorr)\w{3}"
    r"|\w{3,}(?:itis|[oy]sis|pathy|[aeiou]tic|[hmpr]ic|omas?|[st]ions?|ular|[ai]ble|ment|ness|ated"
    r"|ured|ational|ized|osed|graphy|scopy|metry|\w{4}ing|gram|[eo]c?tomy|plasty|pexy|opia|[ae]emia|hemia|akia|plasia|schisis|ophy|ity|mab|cept|olol)$"
)


@cache
def is_clinical(word: str) -> bool:
    parts = re.split(r"[-'’]", word.lower())
    # Only the last part of a compound counts, or "Al-Example" and "A-Ming" would be clinical.
    part = parts[0] if parts[-1] == "s" else parts[-1]
    has_medical_prefix = len(parts) > 1 and parts[0] in ("anti", "non", "pre", "post", "sub", "peri", "intra")
    return has_medical_prefix or part in _CLINICAL_WORDS or bool(_CLINICAL_FORM.match(part))


def is_eponym(word: str) -> bool:
    return re.split(r"[-'’–]", word.lower())[0] in EPONYMS


def is_ordinary(word: str) -> bool:
    return word.lower() in _dicom_words()


@cache
def _dicom_words() -> frozenset[str]:
    """The English of DICOM's code meanings: wider than `is_clinical`, but with a few surnames, such as White."""
    from pydicom.sr.codedict import CONCEPTS

    schemes: Any = CONCEPTS.values()
    meanings = (meaning for scheme in schemes for codes in scheme.values() for meaning, _ in codes.values())
    words = re.findall(r"(?m)\b[a-z]{2,}\b|^[A-Z][a-z]+(?= [a-z]|$)", "\n".join(meanings))
    return frozenset(word.lower() for word in words)
