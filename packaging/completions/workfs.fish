# tools/cli/complete.h says what workfs answers.
function __workfs_complete
    set -l words (commandline -opc)
    set -l partial (commandline -ct)
    set -l option (string match -r -- '^--[^=]*=' "$partial")
    set -l value (string replace -r -- '^--[^=]*=' '' "$partial")
    set -l program (string replace -r -- '^~/' $HOME/ $words[1])
    command -q $program; or return
    set -l offers ($program __complete "$partial" $words[2..] 2>/dev/null)
    switch "$offers[1]"
        case :files
            set offers (__fish_complete_path "$value")
        case :folders
            set offers (__fish_complete_directories "$value")
    end
    string join \n -- "$option"$offers
end

complete -c workfs -f -a '(__workfs_complete)'
