/* Arrays that cross to other libraries and processes. No deleter that is given out here needs the
 * interpreter. */
#include "native.h"

#include "array/dlpack_abi.h"

#define VERSIONED "dltensor_versioned"
#define LEGACY "dltensor"

static void delete_tensor(struct dlpack_tensor *tensor)
{
    if (tensor->deleter)
        tensor->deleter(tensor);
}

static void delete_legacy_adapter(struct dlpack_legacy_tensor *adapter)
{
    delete_tensor(adapter->owner);
    free(adapter);
}

static void delete_versioned_adapter(struct dlpack_tensor *adapter)
{
    struct dlpack_legacy_tensor *legacy = adapter->owner;
    if (legacy->deleter)
        legacy->deleter(legacy);
    free(adapter);
}

/* A consumer renames the capsule when it takes the tensor. */
static void destroy_capsule(PyObject *capsule)
{
    PyObject *raised[3];
    PyErr_Fetch(&raised[0], &raised[1], &raised[2]);
    void *versioned =
        PyCapsule_IsValid(capsule, VERSIONED) ? PyCapsule_GetPointer(capsule, VERSIONED) : NULL;
    void *legacy =
        PyCapsule_IsValid(capsule, LEGACY) ? PyCapsule_GetPointer(capsule, LEGACY) : NULL;
    PyThreadState *thread = PyEval_SaveThread();
    if (versioned)
        delete_tensor(versioned);
    if (legacy)
        delete_legacy_adapter(legacy);
    PyEval_RestoreThread(thread);
    PyErr_Restore(raised[0], raised[1], raised[2]);
}

static PyObject *legacy_capsule(struct dlpack_tensor *tensor)
{
    if (tensor->flags & DLPACK_READ_ONLY)
        return PyErr_Format(PyExc_BufferError,
                            "the array is read-only, which the consumer's DLPack "
                            "is too old to express; give it a copy");
    struct dlpack_legacy_tensor *adapter = malloc(sizeof *adapter);
    if (!adapter)
        return PyErr_NoMemory();
    *adapter = (struct dlpack_legacy_tensor){tensor->layout, tensor, delete_legacy_adapter};
    PyObject *capsule = PyCapsule_New(adapter, LEGACY, destroy_capsule);
    if (!capsule)
        free(adapter);
    return capsule;
}

FUNCTION(to_dlpack)
{
    MAY_UNLOCK;
    berth_array *array = NULL;
    void *native = NULL;
    int is_versioned = 0;
    unsigned long long flags = 0;
    struct DLManagedTensorVersioned *out = NULL;
    if (!PyArg_ParseTuple(args, "O&O&pK", as_array, &array, as_pointer, &native, &is_versioned,
                          &flags))
        return NULL;
    berth_status status = UNLOCKED(berth_array_to_dlpack(array, 0, native, &out));
    if (status != BERTH_OK)
        return give_none(status);
    struct dlpack_tensor *tensor = (struct dlpack_tensor *)out;
    tensor->flags |= flags;
    PyObject *capsule =
        is_versioned ? PyCapsule_New(tensor, VERSIONED, destroy_capsule) : legacy_capsule(tensor);
    if (!capsule)
        delete_tensor(tensor); /* not its last reference */
    return capsule;
}

FUNCTION(from_dlpack)
{
    MAY_UNLOCK;
    berth_device *device = NULL;
    PyObject *capsule = NULL;
    berth_stream *stream = NULL;
    if (!PyArg_ParseTuple(args, "O&OO&", as_device, &device, &capsule, as_stream, &stream))
        return NULL;
    bool is_legacy = PyCapsule_IsValid(capsule, LEGACY);
    void *given = PyCapsule_GetPointer(capsule, is_legacy ? LEGACY : VERSIONED);
    if (!given)
        return NULL;
    struct dlpack_tensor *adapter = is_legacy ? malloc(sizeof *adapter) : NULL;
    if (is_legacy && !adapter)
        return PyErr_NoMemory();
    if (adapter)
        *adapter =
            (struct dlpack_tensor){DLPACK_MAJOR, DLPACK_MINOR, given, delete_versioned_adapter,
                                   .layout = ((struct dlpack_legacy_tensor *)given)->layout};
    berth_array *array = NULL;
    berth_status status =
        UNLOCKED(berth_array_from_dlpack(device, adapter ? adapter : given, stream, &array));
    if (status == BERTH_OK)
        PyCapsule_SetName(capsule, is_legacy ? "used_" LEGACY : "used_" VERSIONED);
    else
        free(adapter);
    return give_array(status, array);
}

/* The address of the element with all indices 0, and whether it may be written. */
FUNCTION(array_locate)
{
    berth_array *array = NULL;
    if (!PyArg_ParseTuple(args, "O&", as_array, &array))
        return NULL;
    return Py_BuildValue("KN", (unsigned long long)berth_array_address(array),
                         PyBool_FromLong(!berth_array_is_writable(array)));
}

/* Once the interpreter is gone, so is the object. */
static void drop_owner(struct dlpack_tensor *tensor)
{
    if (Py_IsInitialized()) {
        PyGILState_STATE state = PyGILState_Ensure();
        Py_DECREF((PyObject *)tensor->owner);
        PyGILState_Release(state);
    }
    free(tensor);
}

/* Takes memory that an object keeps alive, by way of a tensor, which can be read-only. */
FUNCTION(array_wrap)
{
    MAY_UNLOCK;
    berth_device *device = NULL;
    PyObject *owner = NULL;
    struct dlpack_layout layout = {.place = DLPACK_CUDA, .lanes = 1};
    struct integers shape;
    struct integers strides;
    int is_read_only = 0;
    berth_stream *stream = NULL;
    if (!PyArg_ParseTuple(args, "O&OO&bbO&O&pO&", as_device, &device, &owner, as_pointer,
                          &layout.data, &layout.kind, &layout.bits, as_integers, &shape,
                          as_integers, &strides, &is_read_only, as_stream, &stream))
        return NULL;
    layout.ordinal = berth_device_ordinal(device);
    layout.ndim = shape.count;
    layout.shape = shape.values;
    layout.strides = strides.count == shape.count ? strides.values : NULL;
    struct dlpack_tensor *tensor = malloc(sizeof *tensor);
    if (!tensor)
        return PyErr_NoMemory();
    *tensor = (struct dlpack_tensor){DLPACK_MAJOR,
                                     DLPACK_MINOR,
                                     Py_NewRef(owner),
                                     drop_owner,
                                     is_read_only ? DLPACK_READ_ONLY : 0,
                                     layout};
    berth_array *array = NULL;
    berth_status status = UNLOCKED(berth_array_from_dlpack(device, (void *)tensor, stream, &array));
    if (status != BERTH_OK)
        drop_owner(tensor);
    return give_array(status, array);
}

static int as_token(PyObject *object, void *out)
{
    if (!PyBytes_Check(object) || PyBytes_Size(object) != sizeof(berth_token)) {
        PyErr_Format(PyExc_ValueError, "a token is %zu bytes", sizeof(berth_token));
        return 0;
    }
    memcpy(out, PyBytes_AsString(object), sizeof(berth_token));
    return 1;
}

FUNCTION(array_export)
{
    MAY_UNLOCK;
    berth_array *array = NULL;
    berth_token token;
    if (!PyArg_ParseTuple(args, "O&", as_array, &array))
        return NULL;
    berth_status status = UNLOCKED(berth_array_export(array, &token));
    return status == BERTH_OK ? PyBytes_FromStringAndSize((char *)token.bytes, sizeof token)
                              : give_none(status);
}

FUNCTION(array_import)
{
    MAY_UNLOCK;
    berth_device *device = NULL;
    berth_token token;
    berth_array *array = NULL;
    if (!PyArg_ParseTuple(args, "O&O&", as_device, &device, as_token, &token))
        return NULL;
    berth_status status = UNLOCKED(berth_array_import(device, &token, &array));
    return give_array(status, array);
}

FUNCTION(token_gpu)
{
    berth_token token;
    berth_token_info info;
    if (!PyArg_ParseTuple(args, "O&", as_token, &token))
        return NULL;
    berth_status status = berth_token_describe(&token, &info, sizeof info);
    return status == BERTH_OK ? PyUnicode_FromString(info.gpu_uuid) : give_none(status);
}

FUNCTION(token_revoke)
{
    MAY_UNLOCK;
    berth_token token;
    if (!PyArg_ParseTuple(args, "O&", as_token, &token))
        return NULL;
    return give_none(UNLOCKED(berth_token_revoke(&token)));
}

FUNCTION(array_hand_over)
{
    MAY_UNLOCK;
    berth_array *array = NULL;
    berth_stream *stream = NULL;
    if (!PyArg_ParseTuple(args, "O&O&", as_array, &array, as_stream, &stream))
        return NULL;
    return give_none(UNLOCKED(berth_array_hand_over(array, stream)));
}

FUNCTION(array_take_over)
{
    MAY_UNLOCK;
    berth_array *array = NULL;
    if (!PyArg_ParseTuple(args, "O&", as_array, &array))
        return NULL;
    return give_none(UNLOCKED(berth_array_take_over(array)));
}

PyMethodDef exchange_functions[] = {
    LIST(to_dlpack),
    LIST(from_dlpack),
    LIST(array_locate),
    LIST(array_wrap),
    LIST(array_export),
    LIST(array_import),
    LIST(token_gpu),
    LIST(token_revoke),
    LIST(array_hand_over),
    LIST(array_take_over),
    {0},
};
