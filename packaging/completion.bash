# shellcheck shell=bash
# Bash asks the program itself, and offers file names where that has no answer.
_lamna() {
    local word words
    mapfile -t words < <(lamna complete -- "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
    COMPREPLY=()
    for word in "${words[@]%%$'\t'*}"; do
        [[ ${COMP_WORDS[COMP_CWORD]} == [\"\']* ]] || printf -v word %q "$word"
        COMPREPLY+=("$word")
    done
}
complete -o default -F _lamna lamna
