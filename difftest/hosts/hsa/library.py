"""The libhsa-runtime64.so.1 that a program gets. It sends each call to the server, over a socket for each thread.

Signals and queue indices are the exception. Programs spin on those, so they lie in shared memory and are served here.
"""

import hashlib
from collections.abc import Iterator
from pathlib import Path

from difftest.hosts.hsa import protocol
from difftest.hosts.hsa.protocol import (
    ARENA,
    ARENA_BYTES,
    ARGUMENTS,
    CALLS,
    INTERNAL_CALLS,
    REPLY,
    REQUEST,
    Reply,
    Status,
)
from difftest.hosts.hsa.shared_object import shared_object
from difftest.jit.cache import cache_directory, cached
from difftest.jit.compiler import compile_position_independent

_LOST = "difftest has ended, so the emulated GPU is gone\n"
_WORDS = ", ".join(f"i64 %a{nth}" for nth in range(ARGUMENTS))
_STORE_ARGUMENTS = "".join(
    f"%p{n} = getelementptr i64, ptr %request, i64 {1 + n}  store i64 %a{n}, ptr %p{n}  " for n in range(ARGUMENTS)
)
_LOAD_REPLY = "".join(
    f"%q{n} = getelementptr i64, ptr %reply, i64 {n}  %r{n} = load i64, ptr %q{n}  " for n in range(6)
)
_IS_CONST = 10  # an attribute of symbols

# The numbers are Linux's, on x86-64.
_COMMON = f"""
declare i64 @syscall(i64, ...)
declare ptr @getenv(ptr)
declare ptr @strncpy(ptr, ptr, i64)
declare void @abort()
declare ptr @__errno_location()
declare i32 @clock_gettime(i32, ptr)
declare i32 @pthread_once(ptr, ptr)
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_key_create(ptr, ptr)
declare i64 @pthread_getspecific(i32)
declare i32 @pthread_setspecific(i32, i64)

@variable = internal constant [{len(protocol.SOCKET_VARIABLE) + 1} x i8] c"{protocol.SOCKET_VARIABLE}\\00"
@lost = internal constant [{len(_LOST)} x i8] c"{_LOST}"
@once = internal global i32 0
@key = internal global i32 0
@owner = internal global i64 0  ; the process that is attached
@server = internal global [110 x i8] zeroinitializer  ; a sockaddr_un

define internal void @give_up() {{
  call i64 (i64, ...) @syscall(i64 1, i64 2, ptr @lost, i64 {len(_LOST)})  ; write
  %self = call i64 (i64, ...) @syscall(i64 39)  ; getpid
  call i64 (i64, ...) @syscall(i64 62, i64 %self, i64 9)  ; kill
  unreachable
}}

define internal void @hang_up(i64 %kept) {{
  %socket = sub i64 %kept, 1
  call i64 (i64, ...) @syscall(i64 3, i64 %socket)  ; close
  ret void
}}

define internal i64 @connection() {{
  %key = load i32, ptr @key
  %kept = call i64 @pthread_getspecific(i32 %key)
  %old = sub i64 %kept, 1
  %is_new = icmp eq i64 %kept, 0
  br i1 %is_new, label %new, label %known
known:
  ret i64 %old
new:
  %socket = call i64 (i64, ...) @syscall(i64 41, i64 1, i64 u0x80005, i64 0)  ; socket(UNIX, SEQPACKET | CLOEXEC)
  %to_keep = add i64 %socket, 1
  call i32 @pthread_setspecific(i32 %key, i64 %to_keep)
  call i64 (i64, ...) @syscall(i64 42, i64 %socket, ptr @server, i64 110)  ; connect; the first send shows a failure
  ret i64 %socket
}}

define internal void @transfer(i64 %number, i64 %socket, ptr %data, i64 %size) {{
  br label %try
try:
  %moved = call i64 (i64, ...) @syscall(i64 %number, i64 %socket, ptr %data, i64 %size, i64 u0x4000, i64 0, i64 0)
  switch i64 %moved, label %done [i64 0, label %lost  i64 -1, label %failed]
failed:
  %place = call ptr @__errno_location()
  %errno = load i32, ptr %place
  %was_interrupted = icmp eq i32 %errno, 4
  br i1 %was_interrupted, label %try, label %lost
lost:
  call void @give_up()
  unreachable
done:
  ret void
}}

define internal i64 @ask(i64 %call, {_WORDS}) noinline {{
  %request = alloca [{1 + ARGUMENTS} x i64]
  %reply = alloca [6 x i64]
  %self = call i64 (i64, ...) @syscall(i64 39)
  %owner = load i64, ptr @owner
  %is_attached = icmp eq i64 %self, %owner  ; a forked child must not speak on its parent's sockets
  br i1 %is_attached, label %start, label %unattached
unattached:
  ret i64 {Status.NOT_INITIALIZED}
start:
  %socket = call i64 @connection()
  store i64 %call, ptr %request
  {_STORE_ARGUMENTS}
  br label %send
send:
  call void @transfer(i64 44, i64 %socket, ptr %request, i64 {REQUEST.size})  ; sendto
  call void @transfer(i64 45, i64 %socket, ptr %reply, i64 {REPLY.size})  ; recvfrom
  {_LOAD_REPLY}
  %function = inttoptr i64 %r1 to ptr
  switch i64 %r0, label %return [
    i64 {Reply.CALL}, label %call_back  i64 {Reply.VISIT}, label %visit  i64 {Reply.ABORT}, label %abort]
return:
  ret i64 %r1
call_back:
  %result = call i64 %function(i64 %r2, i64 %r3, i64 %r4)
  store i64 {CALLS.index("result")}, ptr %request
  store i64 %result, ptr %p0
  br label %send
visit:
  %nth = phi i64 [0, %send], [%next, %visit]
  %member = add i64 %r3, %nth
  %status = call i32 %function(i64 %r2, i64 %member, i64 %r4)
  %next = add i64 %nth, 1
  %is_more = icmp ult i64 %next, %r5
  %is_well = icmp eq i32 %status, 0
  %goes_on = and i1 %is_more, %is_well
  br i1 %goes_on, label %visit, label %visited
visited:
  %last = zext i32 %status to i64
  ret i64 %last
abort:
  call void @abort()
  unreachable
}}

define internal i64 @ask_with(i64 %call, i64 %first) {{
  %result = call i64 @ask(i64 %call, i64 %first{", i64 0" * (ARGUMENTS - 1)})
  ret i64 %result
}}

; It runs the program's handlers, and ends the process if the server dies while the others only watch signals.
define internal i64 @event_thread(ptr %unused) {{
  %result = call i64 @ask_with(i64 {CALLS.index("deliver_events")}, i64 0)
  ret i64 %result
}}

define internal void @attach() {{
  %peer = alloca [3 x i32]
  %room = alloca i64
  %name = call ptr @getenv(ptr @variable)
  %is_unset = icmp eq ptr %name, null
  br i1 %is_unset, label %done, label %map
map:
  store i16 1, ptr @server
  %abstract = getelementptr i8, ptr @server, i64 3
  call ptr @strncpy(ptr %abstract, ptr %name, i64 107)
  %file = call i64 (i64, ...) @syscall(i64 319, ptr @variable, i64 1)  ; memfd_create(CLOEXEC)
  call i64 (i64, ...) @syscall(i64 77, i64 %file, i64 {ARENA_BYTES})  ; ftruncate
  ; mmap(READ | WRITE, SHARED | NORESERVE | FIXED_NOREPLACE)
  %arena = call i64 (i64, ...) @syscall(i64 9, i64 {ARENA}, i64 {ARENA_BYTES}, i64 3, i64 u0x104001, i64 %file, i64 0)
  %is_mapped = icmp eq i64 %arena, {ARENA}
  %offered = select i1 %is_mapped, i64 %file, i64 -1
  call i32 @pthread_key_create(ptr @key, ptr @hang_up)
  %socket = call i64 @connection()
  store i64 12, ptr %room
  call i64 (i64, ...) @syscall(i64 55, i64 %socket, i64 1, i64 17, ptr %peer, ptr %room)  ; getsockopt(SO_PEERCRED)
  %pid = load i32, ptr %peer
  %user_place = getelementptr i32, ptr %peer, i64 1
  %user = load i32, ptr %user_place
  %own = call i64 (i64, ...) @syscall(i64 107)  ; geteuid
  %own_user = trunc i64 %own to i32
  %is_ours = icmp eq i32 %user, %own_user  ; anyone may take the socket's name once difftest has ended
  br i1 %is_ours, label %trusted, label %lost
lost:
  call void @give_up()
  unreachable
trusted:
  %server = zext i32 %pid to i64
  call i64 (i64, ...) @syscall(i64 157, i64 u0x59616d61, i64 %server)  ; prctl(PR_SET_PTRACER), for process_vm_readv
  %self = call i64 (i64, ...) @syscall(i64 39)
  store i64 %self, ptr @owner
  %status = call i64 @ask_with(i64 {CALLS.index("attach")}, i64 %offered)
  call i32 @pthread_create(ptr %room, ptr null, ptr @event_thread, ptr null)
  br label %done
done:
  ret void
}}

define internal void @announce(i64 %signal) {{
  %address = add i64 %signal, {protocol.SIGNAL_QUEUE}
  %place = inttoptr i64 %address to ptr
  %queue = load i64, ptr %place
  %is_doorbell = icmp ne i64 %queue, 0
  %bits = select i1 %is_doorbell, i64 {protocol.FOR_DOORBELLS}, i64 {protocol.FOR_OTHERS}
  atomicrmw add ptr inttoptr (i64 {ARENA} to ptr), i64 1 seq_cst
  call i64 (i64, ...) @syscall(i64 202, i64 {ARENA}, i64 10, i64 u0x7fffffff, i64 0, i64 0, i64 %bits)  ; WAKE_BITSET
  ret void
}}

define internal i64 @now() {{
  %time = alloca [2 x i64]
  call i32 @clock_gettime(i32 1, ptr %time)
  %seconds = load i64, ptr %time
  %place = getelementptr i64, ptr %time, i64 1
  %nanoseconds = load i64, ptr %place
  %whole = mul i64 %seconds, 1000000000
  %sum = add i64 %whole, %nanoseconds
  ret i64 %sum
}}

; A kernel changes a signal without announcing it, so the sleep is short.
define internal i64 @wait(ptr %signal, i32 %condition, i64 %wanted, i64 %timeout) {{
begin:
  %nap = alloca [2 x i64]
  store [2 x i64] [i64 0, i64 1000000], ptr %nap
  %place = getelementptr i8, ptr %signal, i64 {protocol.SIGNAL_VALUE}
  %start = call i64 @now()
  br label %look
look:
  %changes = load atomic i64, ptr inttoptr (i64 {ARENA} to ptr) seq_cst, align 8
  %value = load atomic i64, ptr %place seq_cst, align 8
  %is_equal = icmp eq i64 %value, %wanted
  %is_less = icmp slt i64 %value, %wanted
  %is_order = icmp uge i32 %condition, 2  ; the conditions are ==, !=, < and >=
  %is_negated = trunc i32 %condition to i1
  %holds = select i1 %is_order, i1 %is_less, i1 %is_equal
  %is_met = xor i1 %holds, %is_negated
  %now = call i64 @now()
  %waited = sub i64 %now, %start
  %is_late = icmp uge i64 %waited, %timeout
  %is_over = or i1 %is_met, %is_late
  br i1 %is_over, label %over, label %sleep
sleep:
  call i64 (i64, ...) @syscall(i64 202, i64 {ARENA}, i64 0, i64 %changes, ptr %nap)  ; futex(WAIT)
  br label %look
over:
  ret i64 %value
}}
"""
_BEFORE_ASKING = {
    "init": "call i32 @pthread_once(ptr @once, ptr @attach)",
    # HIP 6 asks this of every symbol, again for each kernel. ROCr's loader marks none as constant.
    "executable_symbol_get_info": f"""
  %attribute = trunc i64 %a1 to i32
  switch i32 %attribute, label %ask [i32 {_IS_CONST}, label %no]
no:
  %answer = inttoptr i64 %a2 to ptr
  store i8 0, ptr %answer
  ret i64 0
ask:""",
}
_LOADS = ("relaxed", "acquire", "scacquire")
_STORES = ("relaxed", "release", "screlease")
_UPDATES = (*_LOADS, *_STORES[1:], "acq_rel", "scacq_screl")
_OPERATIONS = {"add": "add", "subtract": "sub", "and": "and", "or": "or", "xor": "xor", "exchange": "xchg"}


def _atomics(name: str, offset: int, updates: dict[str, str], then: str = "") -> Iterator[tuple[str, str]]:
    """`name` has a gap for the operation."""
    bodies: dict[tuple[str, tuple[str, ...]], str] = {
        ("load", _LOADS): "%old = load atomic i64, ptr %word seq_cst, align 8"
    }
    for operation, llvm in updates.items():
        orders: tuple[str, ...] = _STORES if "store" in operation else _UPDATES
        announces = then * (operation != "silent_store")
        bodies[operation, orders] = f"%old = atomicrmw {llvm} ptr %word, i64 %a1 seq_cst  {announces}"
    exchange = "%pair = cmpxchg ptr %word, i64 %a1, i64 %a2 seq_cst seq_cst  %old = extractvalue {i64, i1} %pair, 0"
    bodies["cas", _UPDATES] = f"{exchange}  {then}"
    word = f"%address = add i64 %a0, {offset}  %word = inttoptr i64 %address to ptr"
    for (operation, orders), body in bodies.items():
        yield from ((f"{name.format(operation)}_{order}", f"{word}  {body}  ret i64 %old") for order in orders)


def _exports() -> Iterator[tuple[str, str]]:
    for number, name in enumerate(CALLS):
        if name not in INTERNAL_CALLS:
            yield (
                name,
                f"{_BEFORE_ASKING.get(name, '')}  %answer.0 = call i64 @ask(i64 {number}, {_WORDS})  ret i64 %answer.0",
            )
    stores = {"store": "xchg", "silent_store": "xchg"}
    yield from _atomics("signal_{}", protocol.SIGNAL_VALUE, _OPERATIONS | stores, "call void @announce(i64 %a0)")
    yield from _atomics("queue_{}_write_index", protocol.QUEUE_WRITE_INDEX, {"add": "add", "store": "xchg"})
    yield from _atomics("queue_{}_read_index", protocol.QUEUE_READ_INDEX, {"store": "xchg"})
    wait = "%signal = inttoptr i64 %a0 to ptr  %condition = trunc i64 %a1 to i32"
    wait += "  %value = call i64 @wait(ptr %signal, i32 %condition, i64 %a2, i64 %a3)  ret i64 %value"
    yield from ((f"signal_wait_{order}", wait) for order in _LOADS)


def runtime_library() -> bytes:
    source = _COMMON + "".join(f"define i64 @hsa_{name}({_WORDS}) {{ {body} }}\n" for name, body in _exports())

    def make() -> bytes:
        return shared_object(compile_position_independent(source), "libhsa-runtime64.so.1", "ROCR_1")

    maker = Path(__file__).with_name("shared_object.py").read_text(encoding="utf-8")
    return cached(cache_directory() / "runtime", hashlib.sha256((source + maker).encode()).hexdigest()[:32], make)
