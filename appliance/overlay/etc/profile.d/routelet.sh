# shellcheck shell=sh
PATH=$PATH:/usr/sbin
case $- in *i*) [ -n "${SUDO_USER-}" ] || /usr/lib/routelet/guest banner ;; esac
