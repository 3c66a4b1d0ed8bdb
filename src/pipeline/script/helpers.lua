-- The part of a script's vocabulary that is made of the rest. It runs before the script, and is
-- given the table of tensors' methods, the text of the options, and `export`, which keeps the
-- caller's line on the stack for errors.
local methods, given, export = ...

math.randomseed(job.seed)

local options, asked = {}, {}
for line in given:gmatch("[^\n]*") do
  local equals = line:find("=", 1, true)
  assert(line == "" or (equals and equals > 1), ('the option "%s" is not NAME=VALUE'):format(line))
  if equals then options[line:sub(1, equals - 1)] = line:sub(equals + 1) end
end

local switches = { ["true"] = true, ["false"] = false }

option = export(function(name, usual)
  local text = options[name]
  asked[name] = true
  if text == nil then
    assert(usual ~= nil, ("this script needs --script-option %s=VALUE"):format(name))
    return usual
  elseif type(usual) == "number" then
    return (assert(tonumber(text), ('the option %s is "%s", not a number'):format(name, text)))
  elseif type(usual) == "boolean" then
    assert(switches[text] ~= nil, ('the option %s is "%s", not true or false'):format(name, text))
    return switches[text]
  end
  return text
end)

-- Places are inputs of a warp, so one plan serves them all.
local function shift(count, x, y)
  return tensor({ 1, 0, x, 0, 1, y }, count, 2, 3)
end

methods.crop = export(function(pictures, left, top, width, height)
  local size = { width = width, height = height, sampling = "replicate" }
  return pictures:convert("u8"):affine(shift(pictures.count, left, top), size)
end)

methods.paste = export(function(pictures, patch, left, top, share)
  local mask = tensor({ 1 }, patch.count, patch.height, patch.width, 1) * (share or 1)
  local lifted = patch + 0.5 / mask:max(1e-4) -- by half a level in the mix, which is rounded down
  return pictures:convert("u8"):composite(lifted, mask, shift(pictures.count, -left, -top))
end)

methods.mix = export(function(from, to, share)
  return from * (1 - share) + to * share
end)

grid = export(function(list, columns)
  local all = list[1]
  for i = 2, #list do all = all:join(list[i], 1) end
  local height, width, channels = all.height, all.width, all.channels
  columns = columns or math.ceil(math.sqrt(all.count))
  local rows = math.ceil(all.count / columns)
  if all.count < rows * columns then
    all = all:join(tensor({ 255 }, rows * columns - all.count, height, width, channels), 1)
  end
  local cells = all:reshape(rows, columns, height, width * channels):permute(1, 3, 2, 4)
  return cells:reshape(1, rows * height, columns * width, channels)
end)

-- Runs after the script.
local print, pairs = print, pairs
return function()
  for name in pairs(options) do
    if not asked[name] then print("The script has no use for the option " .. name .. ".") end
  end
end
