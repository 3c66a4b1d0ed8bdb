# Fish asks the program itself, and offers file names where that has no answer.
function __lamna_complete
    set -l typed (commandline -ct)
    lamna complete -- (commandline -opc)[2..] "$typed" 2>/dev/null; or __fish_complete_path "$typed"
end
complete -c lamna -f -a '(__lamna_complete)'
