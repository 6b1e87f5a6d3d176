# Starts one task on a cluster's node, and passes the task's note on to the driver.
#
#   sh task.sh PYTHON... SCRIPT ARGS...    PYTHON "default" is the driver's if this node has it, else python3
#   sh task.sh jar JAR CLASS ARGS...       `hadoop jar`, which a node need not have on its PATH
#
# Hadoop Streaming puts each job setting in the environment: spsv.notes is $spsv_notes.

# Run a class of Hadoop's as the submitter. Without Kerberos, it would act as the account that YARN runs tasks under.
# The cluster's settings may not be on the class path, so job.xml, which has them and the user's, stands in for them.
hadoop() {
  mkdir -p spsv-conf
  for site in core hdfs; do ln -s ../job.xml "spsv-conf/$site-site.xml" 2>/dev/null; done
  HADOOP_USER_NAME=$mapreduce_job_user_name CLASSPATH="$PWD/spsv-conf:$CLASSPATH" "${JAVA_HOME:+$JAVA_HOME/bin/}java" \
    -Xmx192m -XX:CompressedClassSpaceSize=64m -XX:ReservedCodeCacheSize=32m -XX:TieredStopAtLevel=1 \
    -XX:+NeverActAsServerClassMachine "$@"
}

if [ "$1" = jar ]; then
  CLASSPATH="$CLASSPATH:$2"
  shift 2
  hadoop "$@"
  exit
fi

# An environment from `spsv pack` fits one version of Python, on one kind of machine.
if [ -d spsv-env ]; then
  read -r packed_for <spsv-env/packed-for
  spsv_python=$(command -v "python${packed_for% *}")
  PYTHONPATH="$PWD/spsv-env${PYTHONPATH:+:$PYTHONPATH}"
fi

if [ "$1" = default ]; then
  shift
  if [ -x "$spsv_python" ]; then set -- "$spsv_python" "$@"; else set -- python3 "$@"; fi
fi

# mrjob imports distutils; setuptools' stand-in for it would take a third of the task's start.
[ "$1" != "$spsv_python" ] || export SETUPTOOLS_USE_DISTUTILS=stdlib
export PYTHONPATH="$PWD/spsv.zip:$PWD${PYTHONPATH:+:$PYTHONPATH}"
# Arrow's own allocator reserves a gigabyte, which YARN's check of virtual memory counts.
export ARROW_DEFAULT_MEMORY_POOL="${ARROW_DEFAULT_MEMORY_POOL:-system}"
export SPSV_NOTE="$PWD/note.$$"
whose='import os, sys; print("%d.%d %s" % (sys.version_info[0], sys.version_info[1], os.uname()[4]))'
if [ -n "$mapreduce_output_textoutputformat_separator" ]; then
  echo 'SpsvError This cluster would add text to the released rows. Its nodes need Hadoop 3, and its settings must let' \
    'a job change mapreduce.output.textoutputformat.separator.' >"$SPSV_NOTE"
  status=65
elif [ -n "$packed_for" ] && has=$("$1" -Sc "$whose" </dev/null) && [ "$has" != "$packed_for" ]; then
  echo "SpsvError The environment is for Python $packed_for, but a node's $1 is $has. Name another Python with" \
    '--python-bin, or pack for this one (3.11 or later): `spsv pack --python VERSION --machine KIND`.' >"$SPSV_NOTE"
  status=65
else
  "$@"
  status=$?
fi

# A failure with no note: see whether the node's Python can run our tasks at all.
if [ $status -ne 0 ] && [ $status -lt 128 ] && [ ! -f "$SPSV_NOTE" ]; then
  needs='import sys; sys.version_info < (3, 11) and sys.exit("Python is older than 3.11"); import mr.base, mr.runtime.task'
  if ! said=$("$1" -c "$needs" 2>&1 </dev/null); then
    echo "SpsvError A node cannot run tasks with $1: $(echo "$said" | tail -n 1)." \
      'Name Python 3.11 or later with --python-bin, and ship libraries from `spsv pack` with --environment.' >"$SPSV_NOTE"
    status=65
  fi
fi

if [ -f "$SPSV_NOTE" ]; then
  cat "$SPSV_NOTE" >&2
  # Every attempt at a task leaves the same counts, so they share a name; an error belongs to its attempt.
  if [ $status -eq 0 ]; then name=counts-$mapreduce_task_id; else name=error-$mapreduce_task_attempt_id; fi
  hadoop org.apache.hadoop.fs.FsShell -D fs.permissions.umask-mode=077 -put -f - "$spsv_notes/$name" \
    <"$SPSV_NOTE" >&2 || [ $status -ne 0 ] || status=1
  rm -f "$SPSV_NOTE"
fi
exit $status
