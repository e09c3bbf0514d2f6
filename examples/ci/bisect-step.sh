#!/bin/sh
# For `git bisect run`: bisect-step.sh WORKLOAD [BUILD COMMAND...]
workload=$1
shift
"$@" || exit 125
difftest run "$workload"
case $? in
  0) exit 0 ;;
  1) exit 1 ;;
  2 | 3 | 4) exit 125 ;; # this commit cannot be judged
  *) exit 255 ;;         # stop the search
esac
