#compdef lamna
# Zsh asks the program itself, and offers file names where that has no answer.
local -a found=(${(f)"$(lamna complete -- "${(@)words[2,CURRENT]}" 2>/dev/null)"})
if (($#found)); then
    found=("${(@)${(@)found//:/\\:}/$'\t'/:}")
    _describe lamna found
else
    _files
fi
