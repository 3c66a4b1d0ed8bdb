-- Enlarges a picture, and repaints it in overlapping tiles of the job's size. The model stays at
-- the size that it knows, and its memory does not grow with the picture.
--
--   lamna generate "a barn" --script tiles --script-option scale=3
--   lamna generate "a barn" --script tiles --init barn.jpg --size 512
local scale = option("scale", 2)
local strength = option("strength", 0.3)
local overlap = math.min(option("overlap", 64), job.width // 2, job.height // 2)
assert(scale >= 1 and scale <= 8, "the scale must be from 1 to 8")
assert(overlap >= 0, "the overlap must be 0 or more")

local small = job.init or generate()
local width, height = math.floor(small.width * scale), math.floor(small.height * scale)
assert(math.max(width, height) <= 8192, "a side would be over 8192 pixels; lower the scale")
if job.hires_upscaler == "esrgan" then small = upscale(small) end
local large = small:resize { width = width, height = height }

-- Where the tiles along one side start, and for each the share that it has in each of its pixels.
local function spread(side, tile)
  local count, spans = math.ceil(math.max(side - overlap, 1) / (tile - overlap)), {}
  for i = 1, count do
    local fade = {}
    for x = 1, tile do fade[x] = i > 1 and math.min(x / (overlap + 1), 1) or 1 end
    spans[i] = { start = (side - tile) * (i - 1) // math.max(count - 1, 1), fade = fade }
  end
  return spans
end

local result = large
for _, row in ipairs(spread(height, job.height)) do
  for _, column in ipairs(spread(width, job.width)) do
    local tile = large:crop(column.start, row.start, job.width, job.height)
    tile = generate { init = tile, strength = strength, batch_size = 1, controls = false }
    local share = tensor(row.fade, job.height, 1, 1) * tensor(column.fade, job.width, 1)
    result = result:paste(tile, column.start, row.start, share)
  end
end
return result
