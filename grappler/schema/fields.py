"""What each field of a saved model names, if anything, and so how it is kept true while the graph changes."""

import enum
from functools import cache


class Use(enum.Enum):
    DATA = enum.auto()  # names nothing that we change
    PARTS = enum.auto()  # a message whose own row says more; in a TensorInfo, a name used as its holder's row says
    COLLECTION = enum.auto()  # its key says what it holds: see program/references.py

    # A node or tensor of the top graph, which keeps its name.
    FETCH = enum.auto()
    FEED = enum.auto()
    KEEP = enum.auto()
    OPAQUE = enum.auto()  # it also stays just as it is
    SAVE = enum.auto()  # likewise, but no loader minds if it is missing
    CONTEXT = enum.auto()  # likewise if a gradient may pass through; else the context goes when the node does

    # A function, which keeps its name and signature.
    FUNCTION = enum.auto()
    CAPTURE = enum.auto()  # a tensor in the body of the function named beside it, which keeps its name too
    ALIAS = enum.auto()  # its calls stay too. In a model that only serves, the entry goes when the function does
    GRADIENT = enum.auto()  # in a model that only serves, the entry goes

    WIRING = enum.auto()  # part of a Graph or the Library, which write it from their edges, colocations and calls
    TRACE = enum.auto()  # `node@function`: the entry goes when the node does
    OPS = enum.auto()  # follows the ops that are left
    INDEX = enum.auto()  # the position of an object or an asset; they never move while there is an object graph


# By message. A map's name stands for its values, and `name.key` for its keys, which are otherwise data.
FIELDS: dict[str, dict[Use, str]] = {
    # The MetaGraph.
    "SavedModel": {Use.PARTS: "meta_graphs", Use.DATA: "saved_model_schema_version"},
    "MetaGraphDef": {
        Use.PARTS: "meta_info_def saver_def signature_def object_graph_def asset_file_def",
        Use.COLLECTION: "collection_def",
        Use.WIRING: "graph_def",
    },
    "MetaGraphDef.MetaInfoDef": {
        Use.ALIAS: "function_aliases.key",
        Use.OPS: "stripped_op_list",
        Use.DATA: """meta_graph_version any_info tags tensorflow_version tensorflow_git_version
            stripped_default_attrs function_aliases""",
    },
    "SaverDef": {
        Use.FEED: "filename_tensor_name",
        Use.OPAQUE: "restore_op_name",
        Use.SAVE: "save_tensor_name",
        Use.DATA: "max_to_keep sharded keep_checkpoint_every_n_hours version",
    },
    "SignatureDef": {Use.FEED: "inputs", Use.FETCH: "outputs", Use.DATA: "method_name defaults"},
    "AssetFileDef": {Use.FEED: "tensor_info", Use.DATA: "filename"},
    "TensorInfo": {Use.PARTS: "name coo_sparse composite_tensor", Use.DATA: "dtype tensor_shape"},
    "TensorInfo.CooSparse": {Use.PARTS: "values_tensor_name indices_tensor_name dense_shape_tensor_name"},
    "TensorInfo.CompositeTensor": {Use.PARTS: "components", Use.DATA: "type_spec"},
    # Collections, and the messages that TensorFlow stores in them.
    "CollectionDef": {Use.COLLECTION: "node_list bytes_list any_list", Use.DATA: "int64_list float_list"},
    "CollectionDef.NodeList": {Use.COLLECTION: "value"},
    "CollectionDef.BytesList": {Use.COLLECTION: "value"},
    "CollectionDef.AnyList": {Use.COLLECTION: "value"},
    "VariableDef": {
        Use.KEEP: "variable_name initial_value_name initializer_name snapshot_name",
        Use.DATA: "save_slice_info_def is_resource trainable synchronization aggregation",
    },
    "QueueRunnerDef": {
        Use.KEEP: "queue_name enqueue_op_name close_op_name cancel_op_name",
        Use.DATA: "queue_closed_exception_types",
    },
    "CondContextDef": {
        Use.CONTEXT: "pred_name pivot_name",
        Use.PARTS: "values_def nested_contexts",
        Use.DATA: "context_name branch",
    },
    "WhileContextDef": {
        Use.CONTEXT: """pivot_name pivot_for_pred_name pivot_for_body_name loop_exit_names loop_enter_names
            maximum_iterations_name""",
        Use.PARTS: "values_def nested_contexts",
        Use.DATA: "context_name parallel_iterations back_prop swap_memory",
    },
    "ControlFlowContextDef": {Use.PARTS: "cond_ctxt while_ctxt"},
    "ValuesDef": {Use.CONTEXT: "values external_values external_values.key"},
    # The object graph.
    "SavedObjectGraph": {Use.PARTS: "nodes", Use.FUNCTION: "concrete_functions.key", Use.INDEX: "concrete_functions"},
    "SavedObject": {
        Use.PARTS: "function bare_concrete_function constant captured_tensor",
        Use.INDEX: "children dependencies slot_variables asset saveable_objects",
        Use.DATA: "user_object variable resource registered_name serialized_user_proto registered_saver",
    },
    "SavedFunction": {Use.FUNCTION: "concrete_functions", Use.DATA: "function_spec"},
    "SavedBareConcreteFunction": {
        Use.FUNCTION: "concrete_function_name",
        Use.DATA: "argument_keywords allowed_positional_arguments function_spec",
    },
    "SavedConstant": {Use.KEEP: "operation"},
    "CapturedTensor": {Use.CAPTURE: "name", Use.FUNCTION: "concrete_function"},
    "SavedConcreteFunction": {Use.INDEX: "bound_inputs", Use.DATA: "canonicalized_input_signature output_signature"},
    "SavedAsset": {Use.INDEX: "asset_file_def_index"},
    "SaveableObject": {Use.INDEX: "save_function restore_function"},
    "TrackableObjectGraph.TrackableObject.ObjectReference": {Use.INDEX: "node_id", Use.DATA: "local_name"},
    "TrackableObjectGraph.TrackableObject.SlotVariableReference": {
        Use.INDEX: "original_variable_node_id slot_variable_node_id",
        Use.DATA: "slot_name",
    },
    # The graph and its library.
    "GraphDef": {Use.WIRING: "node", Use.PARTS: "library debug_info", Use.DATA: "versions version"},
    "NodeDef": {Use.WIRING: "name op input attr", Use.DATA: "device experimental_debug_info experimental_type"},
    "AttrValue": {Use.WIRING: "func list", Use.DATA: "s i f b type shape tensor placeholder"},
    "AttrValue.ListValue": {Use.WIRING: "s func", Use.DATA: "i f b type shape tensor"},
    "NameAttrList": {Use.WIRING: "name attr"},
    "FunctionDefLibrary": {Use.WIRING: "function", Use.PARTS: "gradient registered_gradients"},
    "FunctionDef": {Use.WIRING: "signature attr arg_attr resource_arg_unique_id node_def ret control_ret"},
    "OpDef": {
        Use.WIRING: "name control_output",
        Use.DATA: """input_arg output_arg attr deprecation summary description is_commutative is_aggregate
            is_stateful allows_uninitialized_input is_distributed_communication""",
    },
    "GradientDef": {Use.WIRING: "function_name gradient_func"},
    "RegisteredGradient": {Use.GRADIENT: "gradient_func", Use.DATA: "registered_op_type"},
    "GraphDebugInfo": {
        Use.TRACE: "traces.key name_to_trace_id.key",
        Use.DATA: "files frames_by_id traces_by_id traces name_to_trace_id",
    },
    # Messages that name nothing.
    "BoundedTensorSpecProto": {Use.DATA: "name shape dtype minimum maximum"},
    "CollectionDef.FloatList": {Use.DATA: "value"},
    "CollectionDef.Int64List": {Use.DATA: "value"},
    "DictValue": {Use.DATA: "fields"},
    "FullTypeDef": {Use.DATA: "type_id args s i"},
    "FunctionDef.ArgAttrs": {Use.DATA: "attr"},
    "FunctionSpec": {Use.DATA: "fullargspec is_method input_signature jit_compile"},
    "GraphDebugInfo.FileLineCol": {Use.DATA: "file_index line col func code"},
    "GraphDebugInfo.StackTrace": {Use.DATA: "file_line_cols frame_id"},
    "ListValue": {Use.DATA: "values"},
    "NamedTupleValue": {Use.DATA: "name values"},
    "NodeDef.ExperimentalDebugInfo": {Use.DATA: "original_node_names original_func_names"},
    "NoneValue": {},
    "OpDef.ArgDef": {
        Use.DATA: """name description type type_attr number_attr type_list_attr handle_data is_ref
            experimental_full_type"""
    },
    "OpDef.AttrDef": {Use.DATA: "name type default_value description has_minimum minimum allowed_values"},
    "OpDeprecation": {Use.DATA: "version explanation"},
    "OpList": {Use.DATA: "op"},
    "PairValue": {Use.DATA: "key value"},
    "ResourceHandleProto": {Use.DATA: "device container name hash_code maybe_type_name dtypes_and_shapes"},
    "ResourceHandleProto.DtypeAndShape": {Use.DATA: "dtype shape"},
    "SaveSliceInfoDef": {Use.DATA: "full_name full_shape var_offset var_shape"},
    "SavedResource": {Use.DATA: "device"},
    "SavedUserObject": {Use.DATA: "identifier version metadata"},
    "SavedVariable": {
        Use.DATA: """dtype shape trainable synchronization aggregation name device
            experimental_distributed_variable_components"""
    },
    "StructuredValue": {
        Use.DATA: """none_value float64_value int64_value string_value bool_value tensor_shape_value
            tensor_dtype_value tensor_spec_value type_spec_value bounded_tensor_spec_value list_value
            tuple_value dict_value named_tuple_value tensor_value numpy_value"""
    },
    "TensorProto": {
        Use.DATA: """dtype tensor_shape version_number tensor_content half_val float_val double_val int_val
            string_val scomplex_val int64_val bool_val dcomplex_val resource_handle_val variant_val
            uint32_val uint64_val float8_val"""
    },
    "TensorShapeProto": {Use.DATA: "dim unknown_rank"},
    "TensorShapeProto.Dim": {Use.DATA: "size name"},
    "TensorSpecProto": {Use.DATA: "name shape dtype"},
    "TupleValue": {Use.DATA: "values"},
    "TypeSpecProto": {Use.DATA: "type_spec_class type_state type_spec_class_name num_flat_components"},
    "VariantTensorDataProto": {Use.DATA: "type_name metadata tensors"},
    "VersionDef": {Use.DATA: "producer min_consumer bad_consumers"},
    "google.protobuf.Any": {Use.DATA: "type_url value"},
}


@cache
def uses_of(message: str) -> dict[str, Use]:
    """By field, for the message of this full name."""
    return {
        field: use for use, fields in FIELDS[message.removeprefix("tensorflow.")].items() for field in fields.split()
    }
