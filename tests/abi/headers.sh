# What the public headers declare, one name a line.
# shellcheck shell=bash

# declared_functions HEADER...
declared_functions() {
    cat "$@" | tr '\n' ' ' | grep -oE 'BERTH_API [a-z0-9_ *]+\(' | grep -oE 'berth_[a-z0-9_]+\($' |
        tr -d '('
}

# declared_types HEADER...: the structs and enums that have a body, as "struct NAME" or "enum NAME".
declared_types() {
    sed -En 's/^(typedef )?((struct|enum) berth_[a-z0-9_]+) \{.*/\2/p' "$@"
}
