-- Pictures that turn from the prompt into another, all from the same noise.
--
--   lamna generate "a fox" --script blend --script-option "to=a panda"
local to = option("to")
local count = option("count", 5) -- pictures, with both ends
local sheet = option("sheet", true) -- one picture of them all, in place of one each
assert(count >= 2 and count <= 64, "the count must be from 2 to 64")

local first, last = encode(job.prompt), encode(to)
local pictures = {}
for i = 1, count do
  pictures[i] = generate { text = first:mix(last, (i - 1) / (count - 1)) }
end
return sheet and grid(pictures, count) or pictures
