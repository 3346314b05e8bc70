export const byId = (id) => document.getElementById(id);

export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

export function showText(id, text) {
  byId(id).textContent = text;
  byId(id).hidden = !text;
}

export function showError(error) {
  showText("status", "");
  showText("error", error.message);
}

export const showingErrors = (action) => (event) => {
  event?.preventDefault();
  action(event).catch(showError);
};
