# Writes kiln.1, and links/ with a link for each `kiln ck` program, from the help of the program KILN.
cmake_minimum_required(VERSION 3.21)

function(read_help result)
  execute_process(COMMAND ${KILN} ${ARGN} --help OUTPUT_VARIABLE help COMMAND_ERROR_IS_FATAL ANY)
  set(${result} "${help}" PARENT_SCOPE)
endfunction()

# The names in the indented list under a heading of the help.
function(listed_names result heading help)
  string(REGEX MATCH "\n${heading}:(\n  [^\n]*)*" section "${help}")
  string(REGEX MATCHALL "\n  [a-z][a-z0-9-]*" names "${section}")
  string(REPLACE "\n  " "" names "${names}")
  set(${result} ${names} PARENT_SCOPE)
endfunction()

function(append_as_roff heading text)
  string(REPLACE "\\" "\\e" text "\n${text}")
  string(REGEX REPLACE "\n([.'])" "\n\\\\&\\1" text "${text}")
  string(REGEX REPLACE "\nusage: ([^\n]*)" "\n\\\\fB\\1\\\\fR" text "${text}")
  # An entry of a list is a term, two or more spaces, and its meaning.
  string(REGEX REPLACE "\n  ([^ \n]+( [^ \n]+)*)  +" "\n.TP\n\\\\fB\\1\\\\fR\n" text "${text}")
  string(REPLACE "\n\n" "\n.PP\n" text "${text}")
  string(REPLACE "-" "\\-" text "${text}")
  set(page "${page}${heading}${text}" PARENT_SCOPE)
endfunction()

set(page ".TH KILN 1 \"\" \"kiln ${VERSION}\"\n.SH NAME\nkiln \\- run and profile vision networks\n")
read_help(overview)
append_as_roff(".SH DESCRIPTION" "${overview}")
listed_names(commands Commands "${overview}")
string(APPEND page ".SH COMMANDS\n")
foreach(command IN LISTS commands)
  read_help(help ${command})
  append_as_roff(".SS ${command}" "${help}")
endforeach()

read_help(help ck)
listed_names(programs Programs "${help}")
file(REMOVE_RECURSE links)
file(MAKE_DIRECTORY links)
foreach(program IN LISTS programs)
  file(CREATE_LINK ${LINK_TARGET} links/${program} SYMBOLIC)
endforeach()

file(WRITE kiln.1 "${page}")
