# shellcheck shell=sh
PATH=$PATH:/usr/sbin
# Such a command may hold an IPsec key.
HISTIGNORE='*xfrm*0[xX]*'
case $- in *i*) [ -n "${SUDO_USER-}" ] || /usr/lib/routelet/guest banner ;; esac
