# shellcheck shell=bash
# Runs on the node for as long as one test does. When its input closes it removes what the test
# made, so that also happens if the test is killed or the connection breaks.
# NAME, SCRATCH, FIRST, LAST, HOST_ID and FILE_STORAGES are set before it.

# Fails if another run has this range.
mkdir -m 755 "$SCRATCH"
trap '' HUP INT PIPE
set +e

undelegated=()
for file in "$ROOT"/etc/sub{u,g}id; do
    grep -qx "root:$HOST_ID:1" "$file" || undelegated+=("$file")
done

echo ready
cat >/dev/null
# Nobody may be reading any more, and a tool that cannot print would stop halfway.
exec >"$SCRATCH/log" 2>&1

# From the top, because a clone has a higher id than its template.
for ((id = LAST; id >= FIRST; id--)); do
    if [ -e "$ROOT/etc/pve/lxc/$id.conf" ]; then
        tool=pct
    elif [ -e "$ROOT/etc/pve/qemu-server/$id.conf" ]; then
        tool=qm
    else
        continue
    fi
    config=$($tool config "$id")
    [[ $config != *lock:* ]] || $tool unlock "$id"
    [[ $config != *pvehatch-hold* ]] || pvehatch cloudinit release "$id"
    $tool stop "$id"
    $tool destroy "$id" --purge 1
    rm -f "$ROOT/etc/pve/priv/pvehatch/boots/$id.json"
done

for storage in $FILE_STORAGES; do
    pvehatch image remove "$storage:import/$NAME.raw"
    # No client may remove a snippet that has been a hookscript.
    snippet=$(pvesm path "$storage:snippets/$NAME") && rm -f "$ROOT$snippet"
done
for file in "${undelegated[@]}"; do
    sed -i "/^root:$HOST_ID:1\$/d" "$file"
done
pvehatchd client revoke "$NAME"
rm -rf --one-file-system "$SCRATCH"
