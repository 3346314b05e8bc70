"""The paper's equations, one token at a time. Slow, and sharing nothing with the model but its weights."""

import math

import torch


def randomised(module):
    """Freshly made convolutions are averages and biases are zero, which would hide mistakes."""
    torch.manual_seed(0)
    for weight in module.double().parameters():
        weight.data.normal_(0, 0.3)
    return module.eval().requires_grad_(False)


def linear(layer, x):
    return layer.weight @ x + layer.bias


def layer_norm(layer, x):
    return (x - x.mean()) / torch.sqrt(x.var(correction=0) + layer.eps) * layer.weight + layer.bias


def ffn(mlp, x):
    hidden = linear(mlp.fc1, x)
    return linear(mlp.fc2, hidden * (1 + torch.erf(hidden / math.sqrt(2))) / 2)


def attend(query, keys, values):
    scores = torch.stack([query @ key for key in keys]) / math.sqrt(len(query))
    return sum(weight * value for weight, value in zip(scores.softmax(0), values, strict=True))


def transformer_layer(tokens, sees, norm1, qkv, proj, norm2, mlp, heads):
    """Equations 2 and 5. Token i attends to the tokens j for which sees(i, j)."""
    projected = [linear(qkv, layer_norm(norm1, token)).view(3, heads, -1) for token in tokens]
    result = []
    for i, token in enumerate(tokens):
        seen = [projected[j] for j in range(len(tokens)) if sees(i, j)]
        mixed = [attend(projected[i][0, h], [s[1, h] for s in seen], [s[2, h] for s in seen]) for h in range(heads)]
        token = token + linear(proj, torch.cat(mixed))
        result.append(token + ffn(mlp, layer_norm(norm2, token)))
    return torch.stack(result)


def convolve(conv, grid, stride, top=0, left=0):
    """Depthwise, over [rows, columns, channels]; what lies outside the grid is zero."""
    side = math.ceil(len(grid) / stride)
    result = conv.bias.repeat(side, side, 1)
    for row in range(side):
        for column in range(side):
            for down in range(conv.weight.shape[2]):
                for across in range(conv.weight.shape[3]):
                    y, x = row * stride + down - top, column * stride + across - left
                    if 0 <= y < len(grid) and 0 <= x < len(grid):
                        result[row, column] += conv.weight[:, 0, down, across] * grid[y, x]
    return result


def mca(module, item, others, rate, heads):
    """Equations 8 and 9."""
    side, width = math.isqrt(len(item)), item.shape[1]
    keys, values = [[], []], [[], []]
    for branch, scale in enumerate(module.scales):
        convolutions = {8: 3, 4: 2, 2: 1, 1: 1}[rate >> branch]
        assert len(scale.mswm.convs) == convolutions
        for other in others:
            grid = other.view(side, side, width)
            for conv in scale.mswm.convs:
                grid = convolve(conv, grid, stride=1 if rate >> branch == 1 else 2)
            kv = torch.stack([linear(scale.kv, token) for token in grid.flatten(0, 1)]).view(*grid.shape[:2], 2, -1)
            value = kv[:, :, 1]
            value = value + convolve(scale.lrcl[1], convolve(scale.lrcl[0], value, 1, left=1), 1, top=1)
            keys[branch] += kv[:, :, 0].reshape(-1, heads // 2, width // heads)
            values[branch] += value.reshape(-1, heads // 2, width // heads)
    result = []
    for token in item:
        query, mixed = linear(module.query, token).view(heads, -1), []
        for i in range(heads):
            branch, head = (0, i) if i < heads / 2 else (1, i - heads // 2)
            mixed.append(attend(query[i], [k[head] for k in keys[branch]], [v[head] for v in values[branch]]))
        result.append(linear(module.proj, torch.cat(mixed)))
    return torch.stack(result)


def lstm_step(weights, x, hidden, cell):
    w_ih, w_hh, b_ih, b_hh = weights
    i, f, g, o = (w_ih @ x + b_ih + w_hh @ hidden + b_hh).chunk(4)
    cell = f.sigmoid() * cell + i.sigmoid() * g.tanh()
    return o.sigmoid() * cell.tanh(), cell
