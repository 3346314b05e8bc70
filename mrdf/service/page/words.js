// All that the page says, in English and in Chinese. {name} stands for a value.

const WORDS = {
  title: ["MRDF reading room", "MRDF 阅片室"],
  research: ["For research use. Not a medical device; its reports are drafts.", "仅供研究使用，不是医疗器械；所写报告均为草稿。"],
  synthetic: ["Synthetic data: this says nothing about real eyes", "合成数据：不代表真实眼底"],
  token: ["Token", "令牌"],
  connect: ["Connect", "连接"],
  reviewer: ["Reviewer", "审核医生"],
  keys: ["Keys", "快捷键"],
  close: ["Close", "关闭"],
  empty: ["No case is open.", "尚未打开病例。"],
  recording: ["Answers, decisions and their images are kept.", "结果、审核意见及图像会被保存。"],
  notRecording: ["Nothing is kept once the service stops.", "服务停止后不保留任何内容。"],

  worklist: ["Worklist", "待阅列表"],
  search: ["Find a case", "查找病例"],
  progress: ["{done} of {all} reviewed", "已审核 {done} / {all}"],
  scoring: ["{count} being scored", "{count} 例正在分析"],
  unsavedCount: ["{count} unsaved", "{count} 例未保存"],
  more: ["{count} more. Use the search box.", "另有 {count} 例，请使用查找框。"],
  listProblem: ["The list is not being updated: {problem}", "列表已停止更新：{problem}"],
  waiting: ["scoring…", "分析中…"],
  refer: ["Refer", "转诊"],
  flagged: ["Check", "需复核"],
  unsaved: ["✎ unsaved", "✎ 未保存"],
  elsewhere: ["open elsewhere", "他人正在查看"],
  saved: ["Saved {name}.", "已保存 {name}。"],
  nothingNext: ["Saved {name}. No other case is waiting for you.", "已保存 {name}。没有其他待审核的病例。"],

  upload: ["Upload", "上传"],
  dropHint: [
    "Drop each image on its view, or click to choose it. Files named after their views can be dropped all at once.",
    "将图像拖到对应的视图上，或点击选择。以视图命名的文件可一次全部拖入。",
  ],
  case: ["Case", "病例"],
  patient: ["Patient id", "患者编号"],
  optional: ["optional", "可不填"],
  patientHint: ["needed to withdraw the case", "撤回病例时需要"],
  diagnose: ["Diagnose", "诊断"],
  amend: ["Amend this case", "修改本病例"],
  newCase: ["New case", "新病例"],
  remove: ["Remove {view}", "移除 {view}"],
  noImage: ["no image", "无图像"],
  images: ["{count} images", "{count} 张图像"],
  oneImage: ["{view} takes one image.", "{view} 只能放一张图像。"],
  unplaced: ["Drop these on their own views: {names}", "请将这些文件分别拖到对应的视图上：{names}"],
  chooseImage: ["Choose at least one image.", "请至少选择一张图像。"],
  unreadFile: ["{name} could not be read. Choose it again.", "无法读取 {name}，请重新选择。"],
  working: ["Working…", "正在分析…"],
  submitted: [
    "The next image or name starts a new case. To change this one, press Amend first.",
    "再添加图像或输入名称将开始新病例。如需更改本病例，请先点“修改本病例”。",
  ],
  amending: ["You are amending this case. Its name and other images are kept.", "正在修改本病例，其名称和其他图像保持不变。"],
  cleared: ["This is a new case. The last case's images and name were cleared.", "这是新病例。上一病例的图像和名称已清除。"],
  otherViews: [
    "The model is now {model}, which takes other views. Load the case again, and make any correction again.",
    "模型已更换为 {model}，所需视图不同。请重新载入病例；如有更正，请重新填写。",
  ],
  modelChanged: [
    "The model changed from {from}. All of this result is from {to}.",
    "模型已更换（原为 {from}）。本结果全部来自 {to}。",
  ],
  discard: ["Your changes to this case are not saved. Discard them?", "您对本病例的修改尚未保存。要放弃吗？"],

  heatmap: ["Heatmap", "热图"],
  explain: ["Class to explain", "要解释的类别"],
  redFree: ["Red-free", "无赤光"],
  oneView: ["One view", "单幅"],
  fit: ["Fit", "适应窗口"],
  wide: ["Full screen", "全屏"],
  found: ["Cyan marks what the model used for {name}. It need not be a lesion.", "青色为模型判断“{name}”时所依据的区域，不一定是病灶。"],
  notFound: ["The model did not find {name}, so its map is faint.", "模型未发现“{name}”，因此热图很淡。"],
  mapping: ["Drawing the heatmap…", "正在生成热图…"],
  share: ["{share} of the evidence", "占依据的 {share}"],
  setAside: ["not used: {reason}", "未使用：{reason}"],

  modelAnswer: ["The model's answer", "模型结果"],
  unnamed: ["Unnamed case", "未命名病例"],
  noClass: ["No class reached its threshold", "没有类别达到阈值"],
  noFinding: ["no finding", "未见异常"],
  ungradable: ["Ungradable", "无法判读"],
  unreadable: ["Cannot be read", "无法读取"],
  patientIs: ["Patient {id}", "患者 {id}"],
  accession: ["Accession {id}", "检查号 {id}"],
  left: ["left eye", "左眼"],
  right: ["right eye", "右眼"],
  both: ["both eyes", "双眼"],
  referAt: ["Refer: {chance} chance of referable disease", "建议转诊：需转诊病变的概率 {chance}"],
  referUngraded: ["Retake, or refer", "请重拍，或转诊"],
  noReferral: ["No referral: {chance} chance of referable disease", "未建议转诊：需转诊病变的概率 {chance}"],
  needsReview: ["Needs review.", "需要复核。"],
  yourDiagnosis: ["Diagnosis", "诊断"],
  report: ["Report", "报告"],
  staleDraft: ["This draft was written for the model's diagnosis, and has not been edited.", "此草稿按模型的诊断写成，尚未修改。"],
  files: ["The files of this result", "本结果所用文件"],
  version: ["Model {model}, {time}", "模型 {model}，{time}"],
  accept: ["Accept", "接受"],
  saveChanges: ["Save changes", "保存修改"],
  next: ["Next case", "下一例"],
  saving: ["Saving…", "正在保存…"],
  undo: ["Undo changes", "撤销修改"],
  print: ["Print", "打印"],
  unreviewed: ["Not yet reviewed.", "尚未审核。"],
  openAt: ["Reviewer: {reviewer}.", "审核医生：{reviewer}。"],
  unsavedAs: ["Not saved: {finding}.", "未保存：{finding}。"],
  accepted: ["Accepted by {reviewer}: {finding}. {time}", "{reviewer} 已接受：{finding}。{time}"],
  corrected: ["Corrected by {reviewer} to: {finding}. {time}", "{reviewer} 已更正为：{finding}。{time}"],
  printToKeep: ["The service does not keep this decision. Print it.", "服务不会保存此审核意见，请打印留存。"],
  needName: ["Enter your name as the reviewer first, at the top of the page.", "请先在页面上方填写审核医生的姓名。"],
  needClass: ["Choose a diagnosis, or mark the case ungradable.", "请选择诊断，或标记为无法判读。"],
  notSaved: ["{name} is not saved. {reason}", "{name} 未保存。{reason}"],
  conflict: [
    "Yours is not saved: {reviewer} decided this case at {time}, as {finding}.\n{report}",
    "您的意见未保存：{reviewer} 已于 {time} 将本病例判为 {finding}。\n{report}",
  ],
  keepTheirs: ["Keep theirs", "保留对方的"],
  keepMine: ["Replace it with mine", "改用我的"],

  stopped: [
    "The service cannot be reached. Check the network, or ask for `mrdf serve` to be started again. Keep this page open: your changes are still here.",
    "无法连接服务。请检查网络，或请管理员重新启动 mrdf serve。请勿关闭本页，您的修改仍在。",
  ],
  noToken: ["Enter the service's token at the top of the page.", "请在页面上方输入服务令牌。"],
  wrongToken: [
    "The token is wrong. Ask whoever runs the service for it, and enter it at the top of the page.",
    "令牌不正确。请向服务管理员索取，并在页面上方重新输入。",
  ],
  proxy: [
    "The server in front of the service answered {status}. Try again in a minute; if it goes on, ask whoever runs the service to check it and the proxy.",
    "服务前的代理返回了 {status}。请稍后重试；如仍不行，请管理员检查服务和代理。",
  ],
  crashed: [
    "The service failed ({status}). Try again; if it goes on, tell whoever runs the service.",
    "服务出错（{status}）。请重试；如仍不行，请告知管理员。",
  ],
  hang: [
    "The service is not answering. Wait a moment and try again; if it goes on, ask for it to be restarted. Keep this page open: your changes are still here.",
    "服务没有响应。请稍候重试；如仍不行，请管理员重启服务。请勿关闭本页，您的修改仍在。",
  ],
  refused: ["{reason}", "服务未能处理，请检查后重试：{reason}"],

  keyDigits: ["Choose a diagnosis", "选择诊断"],
  keySave: ["Accept or save, and go to the next case", "接受或保存，并转到下一例"],
  keyEdit: ["Edit the report; Esc leaves it, and Ctrl+Enter saves", "编辑报告；Esc 退出，Ctrl+Enter 保存"],
  keyMove: ["The next or the previous case, without saving", "下一例或上一例（不保存）"],
  keyClass: ["The heatmap of the next class", "下一类别的热图"],
  keyZoom: ["Zoom; also the wheel, and a double click for the original size", "缩放；也可用滚轮，双击显示原始大小"],
  keyPan: ["Pan; also by dragging", "平移；也可拖动"],
  keyView: ["Each view alone in turn, then all", "逐幅查看，最后回到全部"],
};

// The service words its reasons in English.
const REASONS_IN_CHINESE = [
  ["low confidence", "置信度低"],
  ["no class reached its threshold", "没有类别达到阈值"],
  ["views missing", "缺少视图"],
  ["unlike the training images", "与训练图像差异较大"],
  ["the same image in several slots", "多个视图是同一张图像"],
  ["both eyes in one case", "同一病例含双眼图像"],
  ["views set aside", "未使用的视图"],
  ["ungradable", "无法判读"],
  ["too blurred", "过于模糊"],
  ["too dark", "过暗"],
  ["washed out", "过曝或发白"],
  ["mostly covered", "大部分被遮挡"],
  ["too poor to grade", "质量过差"],
  ["retake", "请重拍"],
  ["this is not a colour fundus photograph", "这不是彩色眼底照片"],
  [/this is not a usual (\S+) image/g, "这不是常见的 $1 图像"],
  [/are (\S+) and (\S+) swapped\?/g, "$1 与 $2 是否放反？"],
  ["check the file", "请检查文件"],
];

const preferred = navigator.languages.find((tag) => /^(en|zh)\b/i.test(tag)) ?? "en";
const chinese = /^zh/i.test(preferred);
export const language = chinese ? "zh-CN" : preferred;

export const word = (key, values = {}) => WORDS[key][Number(chinese)].replace(/\{(\w+)\}/g, (_, name) => values[name]);
export const reason = (text) =>
  chinese ? REASONS_IN_CHINESE.reduce((said, [from, to]) => said.replaceAll(from, to), text) : text;

// Year first, since 05/01 means two different days.
export const moment = (time) => new Date(time).toLocaleString("sv", { dateStyle: "short", timeStyle: "short" });
// A model is never certain, so neither end is rounded to.
export const percent = (share) => (share < 0.005 ? "<1%" : share >= 0.995 ? ">99%" : `${(100 * share).toFixed(0)}%`);
