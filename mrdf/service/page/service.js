// Calls to the service. Every way that one can fail becomes a sentence that says what to do.

import { byId, showText } from "./dom.js";
import { reason, word } from "./words.js";

// After the first, the page says so and goes on waiting. The model's own work may take long on a small machine.
const SLOW_SECONDS = 10, LIMIT_SECONDS = 30, MODEL_LIMIT_SECONDS = 180;

export class ServiceError extends Error {
  constructor(message, status = 0, body = {}) {
    super(message);
    Object.assign(this, { status, body });
  }
}

let slowCalls = 0;

export async function callService(path, { signal, runsModel = false, json, ...options } = {}) {
  const token = byId("token").value.trim();
  const headers = json ? { "Content-Type": "application/json" } : {};
  // The browser refuses other characters in a header, in a way that looks like a stopped server.
  if (token) headers.Authorization = `Bearer ${token.replace(/[^ -~]/g, "?")}`;
  const request = new AbortController();
  signal?.addEventListener("abort", () => request.abort());
  if (signal?.aborted) request.abort();
  let slow = false;
  const timers = [
    setTimeout(() => request.abort(), 1000 * (runsModel ? MODEL_LIMIT_SECONDS : LIMIT_SECONDS)),
    setTimeout(() => {
      slow = ++slowCalls;
      showText("error", word("hang"));
    }, 1000 * SLOW_SECONDS),
  ];
  let response, content;
  try {
    response = await fetch(path, { body: json && JSON.stringify(json), ...options, headers, signal: request.signal });
    content = await response.arrayBuffer();
  } catch {
    throw new ServiceError(word(request.signal.aborted ? "hang" : "stopped"));
  } finally {
    timers.forEach(clearTimeout);
    if (slow && --slowCalls === 0) clearError(word("hang"));
  }
  return read(response, content, token);
}

async function read({ status, ok, headers }, content, token) {
  if (status === 401) {
    if (byId("unlock").hidden) {
      byId("unlock").hidden = false;
      byId("token").focus();
    }
    throw new ServiceError(word(token ? "wrongToken" : "noToken"), status);
  }
  if (status === 204) return null;
  const type = headers.get("Content-Type") ?? "";
  if (ok && type.startsWith("image/")) return new Blob([content], { type });
  const body = await new Response(content).json().catch(() => null);
  if (ok && body) return body;
  if (body?.error && headers.has("X-Model-Version")) {
    throw new ServiceError(word("refused", { reason: reason(body.error) }), status, body);
  }
  throw new ServiceError(word(status === 500 ? "crashed" : "proxy", { status }), status);
}

export function clearError(message) {
  if (byId("error").textContent === message) showText("error", "");
}
