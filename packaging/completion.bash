# Bash completion for kiln. The commands and options come from the program's own help.
_kiln() {
    local program=$1 word=$2 pattern='^  \([a-z][a-z0-9-]*\)  .*' command=()
    COMPREPLY=()
    if [[ $word == -* ]]; then
        pattern='^  [-a-zA-Z, ]\{0,4\}\(--[a-z0-9-]*\).*'
        ((COMP_CWORD > 1)) && command=("${COMP_WORDS[1]}")
    elif [[ $COMP_CWORD == 2 && ${COMP_WORDS[1]} == ck ]]; then
        command=(ck)
    elif ((COMP_CWORD > 1)); then
        return
    fi
    local names
    names=$("$program" "${command[@]}" --help 2>/dev/null | sed -n "s/$pattern/\\1/p")
    mapfile -t COMPREPLY < <(compgen -W "$names" -- "$word")
}
complete -o default -F _kiln kiln
